// How a server divides the memory that it may use, which a container can limit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "mxq/base/host.h"
#include "mxq/engine/engine.h"

namespace mxq::server {

inline constexpr int64_t kLeastStagingMib = 64;

// A quarter for the staging of all devices, an eighth for a CPU's resident tensors (see
// TensorStore), and half for gRPC. Only the second grows past 4 GiB for each device.
struct MemoryShares {
  int64_t devices = 1;
  int64_t memory_bytes = UsableMemory();

  int64_t staging_bytes() const {
    const int64_t mib = std::max(memory_bytes / 4 / devices >> 20, kLeastStagingMib);
    return std::min(mib << 20, EngineOptions().staging_bytes);
  }

  // What gRPC may hold of messages that no call has consumed. Past this it ends calls at random, so
  // the shares below keep it from getting there.
  int64_t transport_bytes() const { return std::min(memory_bytes / 2, devices * 2 << 30); }

  // Half of that is for messages that are still arriving, and a quarter for those of queued calls.
  int64_t arriving_bytes() const { return transport_bytes() / 2; }
  int64_t queued_bytes() const { return transport_bytes() / 4; }

  // The last quarter is for streams that do not read, each of which holds a window of 4 MiB.
  int max_streams() const { return std::max<int>(transport_bytes() / 4 / (4 << 20), 1); }
};

}  // namespace mxq::server
