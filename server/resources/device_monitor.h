// Noticing a device that no longer works.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/self_test.h"
#include "mxq/server/resources/device_pool.h"

namespace mxq::server {

// Runs the self-test on every device now and then, and whenever a job has failed. An error that
// sticks, a wrong byte and a hang all fail it, whatever the vendor calls them.
class DeviceMonitor {
 public:
  using OnFailure = std::function<void(const absl::Status&)>;

  // An error if a device fails at once. If one does later, `on_failure` runs, once, on the
  // monitor's thread. `devices` must outlive the monitor.
  static absl::StatusOr<std::unique_ptr<DeviceMonitor>> Start(const DevicePool& devices,
                                                              OnFailure on_failure);

  explicit DeviceMonitor(const DevicePool& devices) : devices_(devices) {}

  // Asks for a test soon. It does not block.
  void Suspect();

  // To be held from before `plan` is submitted until it ends, so that it cannot pass for a hang.
  std::shared_ptr<const void> AllowFor(int device, const AnyPlan& plan) const {
    return tests_[device].AllowFor(plan);
  }

 private:
  absl::Status TestAll();
  absl::Status WatchUntil(const std::stop_token& stop);

  const DevicePool& devices_;
  std::vector<SelfTest> tests_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool suspected_ = false;
  std::jthread thread_;
};

}  // namespace mxq::server
