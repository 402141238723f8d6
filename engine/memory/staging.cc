#include "mxq/engine/memory/staging.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "mxq/base/status.h"

namespace mxq {

StagingPool::Reservation::Reservation(std::shared_ptr<StagingPool> pool, int64_t bytes, Lane lane,
                                      std::function<void()> on_granted)
    : pool_(std::move(pool)), bytes_(bytes), lane_(lane), on_granted_(std::move(on_granted)) {}

StagingPool::Reservation::~Reservation() { pool_->Release(*this); }

absl::StatusOr<std::shared_ptr<StagingPool>> StagingPool::Create(Device& device, int64_t bytes,
                                                                 int max_waiting_calls,
                                                                 int64_t express_bytes) {
  MXQ_ASSIGN_OR_RETURN(Memory host, device.AllocatePinned(bytes));
  Memory twin;
  if (!device.uses_host_memory()) {
    MXQ_ASSIGN_OR_RETURN(twin, device.Allocate(bytes));
  }
  return std::make_shared<StagingPool>(std::move(host), std::move(twin),
                                       device.computes_on_pinned_memory(), bytes, max_waiting_calls,
                                       express_bytes);
}

StagingPool::StagingPool(Memory host, Memory device, bool host_suits_kernels, int64_t bytes,
                         int max_waiting_calls, int64_t express_bytes)
    : host_(std::move(host)),
      device_(std::move(device)),
      host_suits_kernels_(host_suits_kernels),
      capacity_(bytes),
      ordinary_capacity_(bytes - express_bytes),
      max_waiting_calls_(max_waiting_calls),
      free_(bytes) {}

StagingPool::Usage StagingPool::usage() const {
  const std::lock_guard lock(mutex_);
  return {.taken_bytes = free_.taken_bytes(), .waiting_calls = std::ssize(waiting_)};
}

absl::StatusOr<std::shared_ptr<StagingPool::Reservation>> StagingPool::Reserve(
    int64_t bytes, std::function<void()> on_granted, Lane lane) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), kPoolAlignment);
  if (bytes > capacity_) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this call needs %d bytes of staging memory, but there are only %d", bytes, capacity_));
  }
  auto reservation =
      std::make_shared<Reservation>(shared_from_this(), bytes, lane, std::move(on_granted));
  const std::lock_guard lock(mutex_);
  if (TryGrant(*reservation, /*is_first=*/waiting_.empty())) return reservation;
  if (std::ssize(waiting_) >= max_waiting_calls_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("staging memory is full and %d calls are waiting for it; try again later",
                        waiting_.size()));
  }
  waiting_.push_back(reservation.get());
  return reservation;
}

void StagingPool::Trim(Device& device) {
  const std::lock_guard lock(mutex_);
  for (const auto& [begin, end] : free_.gaps()) {
    device.Discard({host_.get() + begin, host_.get() + end});
  }
}

void StagingPool::Release(Reservation& reservation) {
  std::vector<std::function<void()>> granted;
  {
    const std::lock_guard lock(mutex_);
    if (reservation.granted()) {
      free_.Return(reservation.offset_, reservation.bytes_);
    } else {
      waiting_.remove(&reservation);
    }
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (TryGrant(**next, /*is_first=*/next == waiting_.begin())) {
        granted.push_back((*next)->on_granted_);
        next = waiting_.erase(next);
      } else {
        ++next;
      }
    }
  }
  for (const auto& on_granted : granted) on_granted();
}

// The ordinary lane goes strictly in order, so that small calls cannot starve a large one.
bool StagingPool::TryGrant(Reservation& reservation, bool is_first) {
  const int64_t bytes = reservation.bytes_;
  std::optional<int64_t> offset;
  if (reservation.lane_ == Lane::kExpress) offset = free_.TakeHighest(bytes, ordinary_capacity_);
  if (!offset && is_first) offset = free_.Take(bytes, std::max(ordinary_capacity_, bytes));
  reservation.offset_ = offset.value_or(-1);
  return reservation.granted();
}

}  // namespace mxq
