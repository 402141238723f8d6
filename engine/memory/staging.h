// The memory that calls move their bytes through.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/free_ranges.h"

namespace mxq {

// One range of pinned host memory and its twin on the device, both allocated once because pinning
// is slow. A call reserves all that it needs at once, so calls cannot deadlock on each other, and
// waits its turn if the pool is full. Thread-safe.
//
// The top of the pool is an express lane. A small call passes the line if it fits there, so it
// waits for no stalled call, and takes nothing that the calls in line are waiting for.
class StagingPool : public std::enable_shared_from_this<StagingPool> {
 public:
  enum class Lane : uint8_t { kOrdinary, kExpress };

  // A place in the queue, and later a range of the pool. Destroying it gives up either.
  class Reservation {
   public:
    Reservation(std::shared_ptr<StagingPool> pool, int64_t bytes, Lane lane,
                std::function<void()> on_granted);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    bool granted() const { return offset_ >= 0; }

    // These require granted(). They are equal if the device uses host memory.
    std::byte* host() const { return pool_->host_.get() + offset_; }
    std::byte* device() const {
      return (pool_->device_ ? pool_->device_ : pool_->host_).get() + offset_;
    }

    // As Device::computes_on_pinned_memory says.
    bool host_suits_kernels() const { return pool_->host_suits_kernels_; }

   private:
    friend class StagingPool;

    const std::shared_ptr<StagingPool> pool_;
    const int64_t bytes_;
    const Lane lane_;
    const std::function<void()> on_granted_;
    std::atomic<int64_t> offset_ = -1;
  };

  static absl::StatusOr<std::shared_ptr<StagingPool>> Create(Device& device, int64_t bytes,
                                                             int max_waiting_calls,
                                                             int64_t express_bytes = 0);
  StagingPool(Memory host, Memory device, bool host_suits_kernels, int64_t bytes,
              int max_waiting_calls, int64_t express_bytes);

  struct Usage {
    int64_t taken_bytes;
    int64_t waiting_calls;
  };

  int64_t capacity() const { return capacity_; }
  // The rest is the express lane. An ordinary call reaches into that only if it cannot fit here.
  int64_t ordinary_capacity() const { return ordinary_capacity_; }
  Usage usage() const;

  // If the reservation has to wait, `on_granted` runs on the thread that makes room, perhaps just
  // after the reservation is destroyed. FAILED_PRECONDITION if it could never be granted, and
  // RESOURCE_EXHAUSTED if too many calls wait already.
  absl::StatusOr<std::shared_ptr<Reservation>> Reserve(int64_t bytes,
                                                       std::function<void()> on_granted,
                                                       Lane lane = Lane::kOrdinary);

  // Lets `device`, which made the pool, have the pages that no call holds.
  void Trim(Device& device);

 private:
  void Release(Reservation& reservation);
  bool TryGrant(Reservation& reservation, bool is_first);

  const Memory host_;
  const Memory device_;  // Null if the device uses host memory.
  const bool host_suits_kernels_;
  const int64_t capacity_;
  const int64_t ordinary_capacity_;
  const int max_waiting_calls_;

  mutable std::mutex mutex_;
  FreeRanges free_;
  std::list<Reservation*> waiting_;
};

}  // namespace mxq
