// Adds pieces to the end of a file in a set order, as threads finish them.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

// Steps start in the order of their turns, so no wait is for a step that has not started.
class Appender {
 public:
  Appender(SharedFile file, int64_t most_bytes) : file_(std::move(file)), most_bytes_(most_bytes) {}

  const File& file() const { return *file_; }

  int64_t end() const { return end_; }  // Once all turns have been taken.

  int64_t NextTurn() { return turns_++; }

  // Gives the place of the bytes. Every turn must be taken, if only with none, or the next would
  // wait for good.
  absl::StatusOr<int64_t> Append(int64_t turn, std::span<const std::byte> bytes) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return placed_ == turn; });
    const int64_t place = std::exchange(end_, end_ + std::ssize(bytes));
    ++placed_;
    changed_.notify_all();
    if (end_ > most_bytes_) return absl::OutOfRangeError("the file would be too large");
    if (!file_->is_stream()) lock.unlock();
    MXQ_RETURN_IF_ERROR(file_->Write(place, bytes));
    return place;
  }

 private:
  const SharedFile file_;
  const int64_t most_bytes_;
  int64_t turns_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t placed_ = 0;
  int64_t end_ = 0;
};

}  // namespace mxq::checkpoint
