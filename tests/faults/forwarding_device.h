// A Device that passes everything on, for tests to override.
#pragma once

#include <memory>
#include <utility>

#include "mxq/engine/devices/device.h"

namespace mxq::test {

class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(std::unique_ptr<Device> real) : real_(std::move(real)) {}

  DeviceInfo info() const override { return real_->info(); }
  int64_t FreeBytes() const override { return real_->FreeBytes(); }
  bool uses_host_memory() const override { return real_->uses_host_memory(); }
  bool computes_on_pinned_memory() const override { return real_->computes_on_pinned_memory(); }
  absl::StatusOr<Memory> Allocate(int64_t bytes) override { return real_->Allocate(bytes); }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return real_->AllocatePinned(bytes);
  }
  void Discard(std::span<std::byte> unused) override { real_->Discard(unused); }
  void Submit(Job job, Done done) override { real_->Submit(std::move(job), std::move(done)); }

 private:
  const std::unique_ptr<Device> real_;
};

}  // namespace mxq::test
