#include "mxq/kernels/pipeline/staging.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/status.h"

namespace mxq {

StagingPool::Reservation::Reservation(std::shared_ptr<StagingPool> pool, int64_t bytes,
                                      std::function<void()> on_granted)
    : pool_(std::move(pool)), bytes_(bytes), on_granted_(std::move(on_granted)) {}

StagingPool::Reservation::~Reservation() { pool_->Release(*this); }

absl::StatusOr<std::shared_ptr<StagingPool>> StagingPool::Create(Device& device, int64_t bytes,
                                                                 int max_waiting_calls) {
  MXQ_ASSIGN_OR_RETURN(Memory host, device.AllocatePinned(bytes));
  Memory twin;
  if (!device.uses_host_memory()) {
    MXQ_ASSIGN_OR_RETURN(twin, device.Allocate(bytes));
  }
  return std::make_shared<StagingPool>(std::move(host), std::move(twin), bytes, max_waiting_calls);
}

StagingPool::StagingPool(Memory host, Memory device, int64_t bytes, int max_waiting_calls)
    : host_(std::move(host)),
      device_(std::move(device)),
      capacity_(bytes),
      max_waiting_calls_(max_waiting_calls) {}

absl::StatusOr<std::unique_ptr<StagingPool::Reservation>> StagingPool::Reserve(
    int64_t bytes, std::function<void()> on_granted) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), kStagingAlignment);
  if (bytes > capacity_) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this call needs %d bytes of staging memory, but there are only %d", bytes, capacity_));
  }
  auto reservation =
      std::make_unique<Reservation>(shared_from_this(), bytes, std::move(on_granted));
  const std::lock_guard lock(mutex_);
  if (waiting_.empty() && TryGrant(*reservation)) return reservation;
  if (std::ssize(waiting_) >= max_waiting_calls_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("staging memory is full and %d calls are waiting for it; try again later",
                        waiting_.size()));
  }
  waiting_.push_back(reservation.get());
  return reservation;
}

void StagingPool::Release(Reservation& reservation) {
  std::vector<std::function<void()>> granted;
  {
    const std::lock_guard lock(mutex_);
    if (reservation.granted()) {
      taken_.erase(reservation.offset_);
    } else {
      waiting_.remove(&reservation);
    }
    // Strictly in order, so that small calls cannot starve a large one.
    for (; !waiting_.empty() && TryGrant(*waiting_.front()); waiting_.pop_front()) {
      granted.push_back(waiting_.front()->on_granted_);
    }
  }
  for (const auto& on_granted : granted) on_granted();
}

// The lowest gap that fits, which keeps a lightly used pool's working set small.
bool StagingPool::TryGrant(Reservation& reservation) {
  int64_t gap = 0;
  for (const auto& [offset, bytes] : taken_) {
    if (offset - gap >= reservation.bytes_) break;
    gap = offset + bytes;
  }
  if (capacity_ - gap < reservation.bytes_) return false;
  taken_[gap] = reservation.bytes_;
  reservation.offset_ = gap;
  return true;
}

}  // namespace mxq
