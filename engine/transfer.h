// Moving bytes between the host and a range of device memory.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "mxq/engine/memory/staging.h"

namespace mxq {

// Lends the driver one window of host memory after another, to fill for an upload or to read after
// a download, and copies others meanwhile. On a device that uses host memory, the windows are the
// range itself. It is driven and cancelled as a Pipeline is, and never blocks.
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  enum class Way : uint8_t { kUpload, kDownload };

  // The driver is done with a window when `hold` and its copies are gone.
  struct Window {
    int64_t offset;  // In the range.
    std::span<std::byte> bytes;
    std::shared_ptr<const void> hold;
  };

  static int64_t StagingFor(const Device& device, int64_t bytes);

  // `memory` is the range's start, and keeps it alive. `staging` has been granted.
  Transfer(Device& device, Way way, std::shared_ptr<std::byte> memory, int64_t bytes,
           std::shared_ptr<StagingPool::Reservation> staging, std::function<void()> wake);

  // Starts the copies that can start, and gives the next window if it is ready.
  absl::StatusOr<std::optional<Window>> Next();

  // As of the last Next: every window was lent, and every copy has succeeded.
  bool done() const { return lent_ == windows_ && ended_ == windows_; }

  bool copying() const { return ended_ < started_; }

  const StageSeconds& seconds() const { return seconds_; }

 private:
  // A slot goes round: the device ends kCopying, the hold ends kLent, and the driver the others.
  enum class State : uint8_t { kReturned, kCopying, kCopied, kReady, kLent };

  struct Slot {
    std::atomic<State> state;
    absl::StatusOr<StageSeconds> result;
  };

  static constexpr int64_t kWindowBytes = 2 << 20;
  static constexpr int64_t kSlots = 4;

  Slot& SlotOf(int64_t window) { return slots_[window % kSlots]; }
  std::span<std::byte> HostBytes(int64_t window) const;
  void StartCopy(int64_t window);
  void Move(Slot& slot, State state);

  Device& device_;
  const Way way_;
  const std::shared_ptr<std::byte> memory_;
  const int64_t bytes_;
  const int64_t windows_;
  const std::shared_ptr<StagingPool::Reservation> staging_;
  const std::function<void()> wake_;

  std::array<Slot, kSlots> slots_;
  // Windows so far.
  int64_t lent_ = 0;
  int64_t started_ = 0;
  int64_t ended_ = 0;
  StageSeconds seconds_;
};

}  // namespace mxq
