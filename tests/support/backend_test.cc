#include "mxq/tests/support/backend_test.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "hwy/targets.h"
#include "mxq/kernels/open_device.h"

namespace mxq::test {
namespace {

// Null unless the environment asks for a GPU.
const char* RequiredGpu() {
  const char* device = std::getenv("MXQ_TEST_DEVICE");
  return device == nullptr || std::string_view(device) == "cpu" ? nullptr : device;
}

Backend Gpu() { return {"gpu", RequiredGpu() != nullptr ? RequiredGpu() : "cuda:0"}; }

}  // namespace

std::vector<Backend> Devices() { return {{"cpu", "cpu"}, Gpu()}; }

std::vector<Backend> DevicesAndTargets() {
  std::vector<Backend> backends;
  // The fall-back always runs, though a prebuilt Highway may not list it.
  for (int64_t targets = HWY_TARGETS & (hwy::SupportedTargets() | HWY_STATIC_TARGET); targets != 0;
       targets &= targets - 1) {
    const int64_t target = targets & -targets;
    backends.push_back({std::string("cpu_") + hwy::TargetName(target), "cpu", target});
  }
  backends.push_back(Gpu());
  return backends;
}

void BackendTest::SetUp() {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice(GetParam().device);
  if (absl::IsNotFound(device.status()) && RequiredGpu() == nullptr) {
    GTEST_SKIP() << device.status().message();
  }
  MXQ_ASSERT_OK(device.status());
  device_ = *std::move(device);
  hwy::SetSupportedTargetsForTest(GetParam().simd_target);
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

Result BackendTest::Launch(const Plan& plan, const Parts& inputs, int misalign) const {
  absl::StatusOr<Result> result = GuardedRun(*device_, plan, inputs, misalign);
  MXQ_EXPECT_OK(result.status()) << Describe(plan);
  return std::move(result).value_or(Result{});
}

void BackendTest::ExpectConforms(const Plan& plan, const Parts& inputs, int misalign) const {
  const absl::StatusOr<Result> result = GuardedRun(*device_, plan, inputs, misalign);
  MXQ_EXPECT_OK(result.ok() ? CompareWithOracle(plan, inputs, *result) : result.status())
      << Describe(plan);
}

void BackendTest::ExpectBothWaysConform(const QuantizeSpec& spec, int misalign) {
  const Plan quantize = MakePlan(spec);
  ExpectConforms(quantize, InputsFor(quantize, ++seed_), misalign);
  for (const Direction direction : reference::DirectionsOf(spec.encoding.direction)) {
    DequantizeSpec back = {spec.encoding, spec.dtype};
    back.encoding.direction = direction;
    const Plan dequantize = MakePlan(back);
    ExpectConforms(dequantize, InputsFor(dequantize, seed_), misalign);
  }
}

}  // namespace mxq::test
