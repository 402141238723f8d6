#include "mxq/client/cpp/janitor.h"

#include <algorithm>
#include <chrono>
#include <iterator>

namespace mxq {
namespace {

constexpr std::ptrdiff_t kTagsAtOnce = 4096;  // Within Limits.max_spec_bytes.
constexpr std::chrono::milliseconds kSweepPause{500};
constexpr int kMostSweeps = 1200;  // They outlast the default time to live.

}  // namespace

void Janitor::Abandon(std::string tag) {
  const std::lock_guard lock(mutex_);
  tags_.push_back(std::move(tag));
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
  }
  changed_.notify_one();
}

void Janitor::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  int failures = 0;  // In a row.
  while (changed_.wait(lock, stop, [this] { return !tags_.empty(); })) {
    const std::vector batch(tags_.begin(),
                            tags_.begin() + std::min(std::ssize(tags_), kTagsAtOnce));
    lock.unlock();
    const bool again = sweep_(batch);
    lock.lock();
    failures = again ? failures + 1 : 0;
    if (!again) {
      tags_.erase(tags_.begin(), tags_.begin() + std::ssize(batch));
    } else if (stop.stop_requested() || failures >= kMostSweeps) {
      tags_.clear();
    } else {
      changed_.wait_for(lock, stop, kSweepPause, [] { return false; });
    }
  }
}

}  // namespace mxq
