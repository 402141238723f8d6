// Deleting the tensors of calls that failed, without making their callers wait.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace mxq {

// It has a thread once it has had work. Its destructor makes one last try. Thread-safe.
class Janitor {
 public:
  // One short try for these tags: whether to try them again.
  using Sweep = std::function<bool(const std::vector<std::string>& tags)>;

  explicit Janitor(Sweep sweep) : sweep_(std::move(sweep)) {}

  void Abandon(std::string tag);

 private:
  void Work(const std::stop_token& stop);

  const Sweep sweep_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::string> tags_;
  std::jthread thread_;
};

}  // namespace mxq
