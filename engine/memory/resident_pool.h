// Device memory for tensors that outlast a call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/free_ranges.h"

namespace mxq {

// Allocated once, because a GPU's own allocator takes longer than a kernel does, and freeing waits
// for the whole device. Thread-safe.
class ResidentPool : public std::enable_shared_from_this<ResidentPool> {
 public:
  struct Usage {
    int64_t taken_bytes;
    int64_t tensors;
  };

  static absl::StatusOr<std::shared_ptr<ResidentPool>> Create(Device& device, int64_t bytes,
                                                              int64_t max_tensors);
  ResidentPool(Memory memory, int64_t bytes, int64_t max_tensors);

  int64_t capacity() const { return capacity_; }
  Usage usage() const;

  // Not cleared, and free again when the last copy has gone. RESOURCE_EXHAUSTED, with the figures,
  // if there is no room.
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes);

  // Lets `device`, which made the pool, have the pages that no tensor holds.
  void Trim(Device& device);

 private:
  void Release(const std::byte* first, int64_t bytes);

  const Memory memory_;
  const int64_t capacity_;
  const int64_t max_tensors_;

  mutable std::mutex mutex_;
  FreeRanges free_;
  int64_t tensors_ = 0;
};

}  // namespace mxq
