#include "mxq/server/resources/call_registry.h"

#include <utility>

#include "absl/strings/str_format.h"

namespace mxq::server {

int CallRegistry::open_streams() const {
  const std::lock_guard lock(mutex_);
  return open_streams_;
}

absl::StatusOr<CallRegistry::Entry> CallRegistry::Enter(std::weak_ptr<Call> call, bool is_stream) {
  const std::lock_guard lock(mutex_);
  if (closed_) return absl::UnavailableError("the server is stopping");
  if (is_stream && open_streams_ == limits_.max_streams) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("%d streams are open, which is the limit; try again later", open_streams_));
  }
  if (is_stream) ++open_streams_;
  return calls_.insert(calls_.end(), std::move(call));
}

void CallRegistry::EndStream() {
  const std::lock_guard lock(mutex_);
  --open_streams_;
}

void CallRegistry::Leave(Entry entry) {
  const std::lock_guard lock(mutex_);
  calls_.erase(entry);
  if (calls_.empty()) emptied_.notify_all();
}

absl::Status CallRegistry::AddQueuedBytes(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > max_queued_bytes_ - queued_bytes_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "staging memory is full and %d bytes of requests are waiting for it; try again later",
        queued_bytes_));
  }
  queued_bytes_ += bytes;
  return absl::OkStatus();
}

void CallRegistry::RemoveQueuedBytes(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  queued_bytes_ -= bytes;
}

std::vector<std::shared_ptr<Call>> CallRegistry::Calls() const {
  std::vector<std::shared_ptr<Call>> alive;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Call>& weak : calls_) {
    if (std::shared_ptr<Call> call = weak.lock()) alive.push_back(std::move(call));
  }
  return alive;
}

void CallRegistry::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

void CallRegistry::WaitUntilEmpty(std::chrono::steady_clock::time_point give_up) {
  std::unique_lock lock(mutex_);
  emptied_.wait_until(lock, give_up, [this] { return calls_.empty(); });
}

}  // namespace mxq::server
