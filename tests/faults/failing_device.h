// A Device whose calls fail when a test says so.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "mxq/tests/faults/forwarding_device.h"

namespace mxq::test {

// Asks `fails` about each of these calls:
//
//   allocate   of either kind of memory
//   submit     a job, which is then refused at once
//   finish     a job, which then fails on the device's thread, with others in flight
//   self-test  one of its jobs, which come at any time and so are counted apart
class FailingDevice final : public ForwardingDevice {
 public:
  using Fails = std::function<bool(std::string_view call)>;

  FailingDevice(std::unique_ptr<Device> real, Fails fails)
      : ForwardingDevice(std::move(real)), fails_(std::move(fails)) {}

  // So that a CPU too has a GPU's allocations and copies.
  bool uses_host_memory() const override { return false; }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    if (fails_("allocate")) return absl::ResourceExhaustedError(kMessage);
    return ForwardingDevice::Allocate(bytes);
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    if (fails_("allocate")) return absl::ResourceExhaustedError(kMessage);
    return ForwardingDevice::AllocatePinned(bytes);
  }

  void Submit(Job job, Done done) override {
    const bool is_self_test = job.plan && job.buffers.workspace == nullptr;
    if (fails_(is_self_test ? "self-test" : "submit")) return done(absl::InternalError(kMessage));
    if (!is_self_test && fails_("finish")) {
      done = [done](const auto& /*result*/) { done(absl::InternalError(kMessage)); };
    }
    ForwardingDevice::Submit(std::move(job), std::move(done));
  }

  static constexpr char kMessage[] = "an injected fault";

 private:
  const Fails fails_;
};

}  // namespace mxq::test
