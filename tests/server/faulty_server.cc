// mxq-server on devices that fail on request.
//
//   MXQ_FAULT=wrong-bytes  kernels do not run
//   MXQ_FAULT=no-matmul    those of matmul do not
//   MXQ_FAIL_*             the Nth call of a kind fails; see tests/faults/ordered_fault.h
//   SIGHUP                 those of calls do not run
//   SIGALRM                one call's job takes three seconds
//   SIGUSR1                the device dies: a GPU by a real illegal access, a CPU by pretence
//   SIGUSR2                one call's job fails, and the device goes on working

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/server/program.h"
#include "mxq/tests/faults/failing_device.h"
#include "mxq/tests/faults/ordered_fault.h"

namespace mxq::test {
namespace {

std::atomic<bool> dead = false;
std::atomic<bool> lazy = false;
std::atomic<bool> slow = false;
std::atomic<bool> hiccup = false;

class FaultyDevice final : public ForwardingDevice {
 public:
  using ForwardingDevice::ForwardingDevice;

  void Submit(Job job, Done done) override {
    const bool of_a_call = job.buffers.statistics != nullptr || job.stop.stop_possible();
    if ((dead && uses_host_memory()) || (of_a_call && hiccup.exchange(false))) {
      return done(absl::InternalError("an injected fault"));
    }
    if (dead && job.plan && !broken_.exchange(true)) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): an address that nothing is mapped at.
      job.buffers.operands.front() = reinterpret_cast<void*>(4096);
    }
    const bool is_matmul = job.plan && job.plan->compute_bound();
    if (fault_ == "wrong-bytes" || (fault_ == "no-matmul" && is_matmul) || (of_a_call && lazy))
      job.plan.reset();
    if (of_a_call && slow.exchange(false)) {
      done = [done](const absl::StatusOr<StageSeconds>& result) {
        std::this_thread::sleep_for(std::chrono::seconds(3));
        done(result);
      };
    }
    ForwardingDevice::Submit(std::move(job), std::move(done));
  }

 private:
  const std::string fault_ = std::getenv("MXQ_FAULT") != nullptr ? std::getenv("MXQ_FAULT") : "";
  std::atomic<bool> broken_ = false;
};

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenFaultyDevices(std::string_view names) {
  MXQ_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(names));
  for (auto& device : devices) {
    device = std::make_unique<FaultyDevice>(std::move(device));
    if (AnyFaultIsOrdered()) {
      device = std::make_unique<FailingDevice>(std::move(device), IsOrderedToFail);
    }
  }
  return devices;
}

}  // namespace
}  // namespace mxq::test

int main(int argc, char** argv) {
  std::signal(SIGHUP, [](int /*signal*/) { mxq::test::lazy = true; });
  std::signal(SIGALRM, [](int /*signal*/) { mxq::test::slow = true; });
  std::signal(SIGUSR1, [](int /*signal*/) { mxq::test::dead = true; });
  std::signal(SIGUSR2, [](int /*signal*/) { mxq::test::hiccup = true; });
  return mxq::server::RunProgram(argc, argv, mxq::test::OpenFaultyDevices);
}
