#include "mxq/tests/harness/backend_test.h"

#include <utility>

namespace mxq::test {

void BackendTest::SetUp() {
  absl::StatusOr<std::unique_ptr<Device>> device = GetParam().open();
  if (absl::IsNotFound(device.status()) && GetParam().may_be_absent) {
    GTEST_SKIP() << device.status().message();
  }
  MXQ_ASSERT_OK(device.status());
  device_ = *std::move(device);
}

Result BackendTest::Launch(const Plan& plan, const Parts& inputs, Skew skew) const {
  absl::StatusOr<Result> result = GuardedRun(*device_, plan, inputs, skew);
  MXQ_EXPECT_OK(result.status()) << Describe(plan);
  return std::move(result).value_or(Result{});
}

void BackendTest::ExpectConforms(const Plan& plan, const Parts& inputs, Skew skew) const {
  const absl::StatusOr<Result> result = GuardedRun(*device_, plan, inputs, skew);
  MXQ_EXPECT_OK(result.ok() ? CompareWithOracle(plan, inputs, *result) : result.status())
      << Describe(plan);
}

void BackendTest::ExpectBothWaysConform(const QuantizeSpec& spec, Skew skew) {
  const Plan quantize = MakePlan(spec);
  ExpectConforms(quantize, InputsFor(quantize, ++seed_), skew);
  for (const Direction direction : reference::DirectionsOf(spec.encoding.direction)) {
    DequantizeSpec back = {spec.encoding, spec.dtype};
    back.encoding.direction = direction;
    const Plan dequantize = MakePlan(back);
    ExpectConforms(dequantize, InputsFor(dequantize, seed_), skew);
  }
}

}  // namespace mxq::test
