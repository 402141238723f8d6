#include "mxq/engine/engine.h"

#include <utility>

#include "mxq/base/status.h"
#include "mxq/engine/devices/open_device.h"

namespace mxq {

absl::StatusOr<Engine> Engine::Create(std::shared_ptr<Device> device,
                                      const EngineOptions& options) {
  auto staging = StagingPool::Create(*device, options.staging_bytes, options.max_waiting_calls,
                                     options.express_bytes);
  MXQ_RETURN_IF_ERROR(WithContext(staging.status(), "cannot allocate staging memory"));
  return Engine(std::move(device), *std::move(staging), options);
}

Engine::Engine(std::shared_ptr<Device> device, std::shared_ptr<StagingPool> staging,
               const EngineOptions& options)
    : device_(std::move(device)), staging_(std::move(staging)), options_(options) {}

DeviceInfo Engine::info() const {
  DeviceInfo info = device_->info();
  info.staging_limit_bytes = staging_->capacity();
  return info;
}

absl::StatusOr<Engine> Engine::WithStaging(int64_t bytes, const char* work) const {
  // A host would promise the memory, and kill the process that used it.
  if (const int64_t free = device_->FreeBytes(); bytes > free) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%s needs %d bytes of memory at once, but %s has only %d", work, bytes, info().name, free));
  }
  EngineOptions options = options_;
  options.staging_bytes = bytes;
  options.express_bytes = 0;
  return Create(device_, options);
}

Engine Engine::OnCallersThreads() const {
  if (!device_->uses_host_memory()) return *this;
  EngineOptions options = options_;
  options.slab_bytes = 1 << 20;
  options.slabs_in_flight = 1;
  return {OpenInlineCpu(), staging_, options};
}

}  // namespace mxq
