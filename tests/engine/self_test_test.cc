#include "mxq/engine/self_test.h"

#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "mxq/engine/devices/open_device.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

using namespace std::chrono_literals;

// Its first job waits, as if behind another.
class BusyDevice final : public Device {
 public:
  DeviceInfo info() const override { return cpu_->info(); }
  bool uses_host_memory() const override { return true; }
  absl::StatusOr<Memory> Allocate(int64_t bytes) override { return cpu_->Allocate(bytes); }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override { return Allocate(bytes); }

  void Submit(Job job, Done done) override {
    if (first_.joinable()) return cpu_->Submit(std::move(job), std::move(done));
    first_ = std::jthread([=, this] {
      std::this_thread::sleep_for(1s);
      cpu_->Submit(job, done);
    });
  }

 private:
  const std::unique_ptr<Device> cpu_ = OpenDevice("cpu").value();
  std::jthread first_;
};

TEST(SelfTest, WaitsForALongMatmulOnlyWhileItRuns) {
  const MatmulPlan plan = MatmulPlan::Create({{{65536, 65536}}, {{65536, 65536}}}).value();
  for (const bool runs : {true, false}) {
    BusyDevice device;
    SelfTest test = SelfTest::Create(device).value();
    std::shared_ptr<const void> allowance = test.AllowFor(plan);
    if (!runs) allowance.reset();
    EXPECT_EQ(test.Run(/*patience=*/0s).ok(), runs);
  }
}

}  // namespace
}  // namespace mxq::test
