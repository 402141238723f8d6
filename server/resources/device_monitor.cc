#include "mxq/server/resources/device_monitor.h"

#include <chrono>
#include <utility>

#include "mxq/base/status.h"

namespace mxq::server {
namespace {

constexpr std::chrono::seconds kPeriod{5};
constexpr std::chrono::seconds kPatience{60};  // A busy GPU may be shared with other processes.

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceMonitor>> DeviceMonitor::Start(const DevicePool& devices,
                                                                    OnFailure on_failure) {
  auto monitor = std::make_unique<DeviceMonitor>(devices);
  for (int device = 0; device < devices.size(); ++device) {
    MXQ_ASSIGN_OR_RETURN(SelfTest test, SelfTest::Create(*devices.engine(device).device()));
    monitor->tests_.push_back(std::move(test));
  }
  MXQ_RETURN_IF_ERROR(monitor->TestAll());
  monitor->thread_ = std::jthread(
      [self = monitor.get(), on_failure = std::move(on_failure)](const std::stop_token& stop) {
        if (const absl::Status status = self->WatchUntil(stop); !status.ok()) on_failure(status);
      });
  return monitor;
}

void DeviceMonitor::Suspect() {
  const std::lock_guard lock(mutex_);
  suspected_ = true;
  changed_.notify_one();
}

absl::Status DeviceMonitor::TestAll() {
  for (int device = 0; device < devices_.size(); ++device) {
    MXQ_RETURN_IF_ERROR(WithContext(tests_[device].Run(kPatience),
                                    "device " + devices_.name(device) + " failed its self-test"));
  }
  return absl::OkStatus();
}

absl::Status DeviceMonitor::WatchUntil(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kPeriod, [this] { return suspected_; });
    suspected_ = false;
    lock.unlock();
    if (stop.stop_requested()) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(TestAll());
  }
}

}  // namespace mxq::server
