#include "mxq/engine/transfer.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"

namespace mxq {

int64_t Transfer::StagingFor(const Device& device, int64_t bytes) {
  return device.uses_host_memory() ? 0 : std::min(bytes, kSlots * kWindowBytes);
}

Transfer::Transfer(Device& device, Way way, std::shared_ptr<std::byte> memory, int64_t bytes,
                   std::shared_ptr<StagingPool::Reservation> staging, std::function<void()> wake)
    : device_(device),
      way_(way),
      memory_(std::move(memory)),
      bytes_(bytes),
      windows_(CeilDiv(bytes, kWindowBytes)),
      staging_(std::move(staging)),
      wake_(std::move(wake)) {
  for (Slot& slot : slots_) slot.state = way == Way::kUpload ? State::kReady : State::kReturned;
}

absl::StatusOr<std::optional<Transfer::Window>> Transfer::Next() {
  while (started_ < windows_ && SlotOf(started_).state == State::kReturned) StartCopy(started_++);
  for (; SlotOf(ended_).state == State::kCopied; ++ended_) {
    Slot& slot = SlotOf(ended_);
    MXQ_RETURN_IF_ERROR(slot.result.status());
    seconds_ += *slot.result;
    slot.state = State::kReady;
  }
  Slot& slot = SlotOf(lent_);
  if (lent_ == windows_ || slot.state != State::kReady) return std::nullopt;
  slot.state = State::kLent;
  const auto give_back = [self = shared_from_this()](Slot* lent) {
    self->Move(*lent, State::kReturned);
  };
  const int64_t window = lent_++;
  return Window{window * kWindowBytes, HostBytes(window), std::shared_ptr<Slot>(&slot, give_back)};
}

std::span<std::byte> Transfer::HostBytes(int64_t window) const {
  std::byte* const first = device_.uses_host_memory()
                               ? memory_.get() + window * kWindowBytes
                               : staging_->host() + window % kSlots * kWindowBytes;
  return {first, first + std::min(kWindowBytes, bytes_ - window * kWindowBytes)};
}

void Transfer::StartCopy(int64_t window) {
  const std::span<std::byte> host = HostBytes(window);
  std::byte* const on_device = memory_.get() + window * kWindowBytes;
  Job job;
  if (host.data() != on_device && way_ == Way::kUpload) {
    job.uploads.push_back({on_device, host.data(), std::ssize(host)});
  } else if (host.data() != on_device) {
    job.downloads.push_back({host.data(), on_device, std::ssize(host)});
  }
  Slot& slot = SlotOf(window);
  slot.state = State::kCopying;
  device_.Submit(std::move(job),
                 [self = shared_from_this(), &slot](absl::StatusOr<StageSeconds> result) {
                   slot.result = std::move(result);
                   self->Move(slot, State::kCopied);
                 });
}

void Transfer::Move(Slot& slot, State state) {
  slot.state = state;
  wake_();
}

}  // namespace mxq
