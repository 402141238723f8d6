#include "mxq/engine/memory/resident_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "mxq/base/status.h"

namespace mxq {

absl::StatusOr<std::shared_ptr<ResidentPool>> ResidentPool::Create(Device& device, int64_t bytes,
                                                                   int64_t max_tensors) {
  MXQ_ASSIGN_OR_RETURN(Memory memory, device.Allocate(bytes));
  return std::make_shared<ResidentPool>(std::move(memory), bytes, max_tensors);
}

ResidentPool::ResidentPool(Memory memory, int64_t bytes, int64_t max_tensors)
    : memory_(std::move(memory)), capacity_(bytes), max_tensors_(max_tensors), free_(bytes) {}

ResidentPool::Usage ResidentPool::usage() const {
  const std::lock_guard lock(mutex_);
  return {.taken_bytes = free_.taken_bytes(), .tensors = tensors_};
}

absl::StatusOr<std::shared_ptr<std::byte>> ResidentPool::Allocate(int64_t bytes) {
  const int64_t taken = RoundUp(std::clamp<int64_t>(bytes, 1, capacity_ + 1), kPoolAlignment);
  const std::lock_guard lock(mutex_);
  if (tensors_ == max_tensors_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("there are %d tensors, which is the limit", tensors_));
  }
  const std::optional<int64_t> offset = free_.Take(taken);
  if (!offset) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("it takes %d bytes; %d of %d are free, and at most %d in one piece", bytes,
                        capacity_ - free_.taken_bytes(), capacity_, free_.LargestGap()));
  }
  ++tensors_;
  return std::shared_ptr<std::byte>(
      memory_.get() + *offset,
      [self = shared_from_this(), taken](const std::byte* first) { self->Release(first, taken); });
}

void ResidentPool::Trim(Device& device) {
  const std::lock_guard lock(mutex_);
  for (const auto& [begin, end] : free_.gaps()) {
    device.Discard({memory_.get() + begin, memory_.get() + end});
  }
}

void ResidentPool::Release(const std::byte* first, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  free_.Return(first - memory_.get(), bytes);
  --tensors_;
}

}  // namespace mxq
