// The calls that a server has let in.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/server/options.h"

namespace mxq::server {

class Call;

// Counts streams, finds the calls whose time is up, and waits for all to end. Thread-safe.
class CallRegistry {
 public:
  using Entry = std::list<std::weak_ptr<Call>>::iterator;

  explicit CallRegistry(const CallLimits& limits, int64_t max_queued_bytes = INT64_MAX)
      : limits_(limits), max_queued_bytes_(max_queued_bytes) {}

  const CallLimits& limits() const { return limits_; }
  int open_streams() const;

  // UNAVAILABLE after Close, and RESOURCE_EXHAUSTED for a stream too many. A call that was let in
  // ends its stream, if it is one, before it sends its status, and leaves as it is destroyed.
  absl::StatusOr<Entry> Enter(std::weak_ptr<Call> call, bool is_stream);
  void EndStream();
  void Leave(Entry entry);

  // A call in a queue holds on to its request. RESOURCE_EXHAUSTED if those would take too much.
  absl::Status AddQueuedBytes(int64_t bytes);
  void RemoveQueuedBytes(int64_t bytes);

  std::vector<std::shared_ptr<Call>> Calls() const;

  void Close();
  void WaitUntilEmpty(std::chrono::steady_clock::time_point give_up);

 private:
  const CallLimits limits_;
  const int64_t max_queued_bytes_;

  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<std::weak_ptr<Call>> calls_;
  int open_streams_ = 0;
  int64_t queued_bytes_ = 0;
  bool closed_ = false;
};

}  // namespace mxq::server
