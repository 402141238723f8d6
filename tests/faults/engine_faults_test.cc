// Whichever call fails in an engine's run, that is the run's error, and the engine is as it was.

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <string_view>

#include "mxq/engine/devices/cpu_device.h"
#include "mxq/engine/run.h"
#include "mxq/tests/faults/failing_device.h"
#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/run_parts.h"

namespace mxq::test {
namespace {

// One for each way in which slabs are cut and joined.
std::vector<Plan> Plans() {
  const Encoding padded = {
      {900, 160}, {600, 0, 300}, Element::kE4M3, Direction::kColwise, ScaleLayout::kSwizzled};
  return {MakePlan({{{200'001}}}), MakePlan({.encoding = padded, .fusion = {.dbias = true}}),
          MakePlan(DequantizeSpec{padded})};
}

class EngineFaults : public testing::TestWithParam<std::string_view> {
 protected:
  bool Fails(std::string_view call) { return call == GetParam() && --calls_left_ == 0; }

  absl::StatusOr<Result> Run(const Plan& plan, const Parts& inputs) {
    return RunParts(engine_, plan, inputs, [this](std::string_view call) {
      return Fails(call) ? absl::DataLossError(FailingDevice::kMessage) : absl::OkStatus();
    });
  }

  std::atomic<int> calls_left_ = 0;
  const Engine engine_ =
      Engine::Create(std::make_shared<FailingDevice>(cpu::OpenDevice(),
                                                     std::bind_front(&EngineFaults::Fails, this)),
                     {.staging_bytes = 8 << 20, .slab_bytes = 100'000})
          .value();
};

INSTANTIATE_TEST_SUITE_P(Each, EngineFaults, testing::Values("read", "submit", "finish", "write"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(EngineFaults, EndTheRunAndLeaveNothingBehind) {
  for (const Plan& plan : Plans()) {
    const Parts inputs = InputsFor(plan, 1);
    const Result expected = Run(plan, inputs).value();
    MXQ_ASSERT_OK(CompareWithOracle(plan, inputs, expected));
    int at = 1;
    for (;; ++at) {
      SCOPED_TRACE(testing::Message() << Describe(plan) << ", call " << at);
      calls_left_ = at;
      const absl::Status failed = Run(plan, inputs).status();
      if (calls_left_.exchange(0) > 0) {  // The fault came too late to fire.
        MXQ_EXPECT_OK(failed);
        break;
      }
      EXPECT_EQ(failed.message(), FailingDevice::kMessage);

      const absl::StatusOr<Result> next = Run(plan, inputs);
      MXQ_ASSERT_OK(next.status());
      MXQ_EXPECT_OK(CompareExactly(*next, expected));
      EXPECT_TRUE(StagingEmpties(engine_));
    }
    EXPECT_GT(at, 4) << "too few calls were failed for " << Describe(plan);
  }
}

}  // namespace
}  // namespace mxq::test
