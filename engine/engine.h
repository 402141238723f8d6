// A device, kept warm with its staging memory.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/staging.h"

namespace mxq {

struct EngineOptions {
  int64_t staging_bytes = 768 << 20;
  int max_waiting_calls = 256;
  // A slab's inputs and outputs: large enough to hide a launch, small enough to stay in a cache.
  int64_t slab_bytes = 6 << 20;
  // One each to fill, upload, download and drain.
  int slabs_in_flight = 4;
  int64_t express_bytes = 0;  // How much of the staging is kept for small calls.
};

// Threads may share an Engine. It must outlive the calls that run on it.
class Engine {
 public:
  static absl::StatusOr<Engine> Create(std::shared_ptr<Device> device,
                                       const EngineOptions& options);

  const std::shared_ptr<Device>& device() const { return device_; }
  StagingPool& staging() const { return *staging_; }
  const EngineOptions& options() const { return options_; }
  DeviceInfo info() const;

  // Another on the same device, for `work` that needs more staging at once than this one has.
  absl::StatusOr<Engine> WithStaging(int64_t bytes, const char* work) const;

  // For callers that are enough to fill the cores. On the CPU each then fills, computes and drains
  // a slab by itself, while that is in its core's cache. A GPU's engine stays as it is.
  Engine OnCallersThreads() const;

 private:
  Engine(std::shared_ptr<Device> device, std::shared_ptr<StagingPool> staging,
         const EngineOptions& options);

  std::shared_ptr<Device> device_;
  std::shared_ptr<StagingPool> staging_;
  EngineOptions options_;
};

}  // namespace mxq
