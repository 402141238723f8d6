#include "mxq/client/cpp/spread.h"

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <queue>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/retries.h"
#include "mxq/client/cpp/share_call.h"

namespace mxq {
namespace {

// Input and output. A small share is mostly start-up; a large one is much to lose or to wait for.
constexpr int64_t kMinShareBytes = 8 << 20;
constexpr int64_t kMaxShareBytes = 128 << 20;

// So that a fast connection can take work off a slow one.
constexpr int kSharesPerStream = 2;

// While other calls keep the connections busy, shares would only run one after the other.
int64_t ShareBytes(const Plan& plan, int64_t spare_streams) {
  if (spare_streams <= 1) return kMaxShareBytes;
  return std::clamp(plan.total_bytes() / spare_streams / kSharesPerStream, kMinShareBytes,
                    kMaxShareBytes);
}

absl::StatusOr<Statistics> RunWithRetries(Fleet& fleet, std::unique_ptr<Fleet::Lane> lane,
                                          const Work& work, const Slab& share,
                                          const CallOptions& options) {
  Statistics statistics;
  const Attempt attempt = [&](const std::shared_ptr<Connection>& connection) {
    MXQ_ASSIGN_OR_RETURN(statistics, RunShare(*connection, work, share, options));
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(Retry(fleet, std::move(lane), attempt, options));
  return statistics;
}

// The calling thread hands out shares, each to a thread of its own.
class Spreader {
 public:
  Spreader(Fleet& fleet, const Work& work, const CallOptions& options)
      : fleet_(fleet),
        work_(work),
        options_{options.deadline, stop_.get_token(), options.inputs_owner},
        forward_stop_(options.stop, [this] { stop_.request_stop(); }) {}

  absl::StatusOr<Statistics> Run(SlabCutter& cutter) {
    while (error_.ok() && !cutter.done()) {
      // One share always runs, however busy the connections are, so calls never wait for each
      // other.
      auto lane = running_.empty() ? fleet_.Take(options_) : fleet_.TakeSpare();
      if (!lane.ok()) return lane.status();
      *lane != nullptr ? Start(cutter.Next(), *std::move(lane)) : CollectOne();
    }
    while (!running_.empty()) CollectOne();
    MXQ_RETURN_IF_ERROR(error_);
    Statistics total;
    for (const Statistics& statistics : statistics_) total += statistics;
    return total;
  }

 private:
  void Start(Slab share, std::unique_ptr<Fleet::Lane> lane) {
    const size_t index = statistics_.size();
    statistics_.emplace_back();
    running_[index] = std::async(std::launch::async, [this, index, share = std::move(share),
                                                      lane = std::move(lane)]() mutable {
      const absl::Cleanup report = [&] { ReportEnd(index); };
      return RunWithRetries(fleet_, std::move(lane), work_, share, options_);
    });
  }

  void ReportEnd(size_t index) {
    const std::lock_guard lock(mutex_);
    ended_.push(index);
    changed_.notify_one();
  }

  void CollectOne() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !ended_.empty(); });
    const size_t index = ended_.front();
    ended_.pop();
    lock.unlock();
    const absl::StatusOr<Statistics> result = running_.extract(index).mapped().get();
    if (result.ok()) statistics_[index] = *result;
    error_.Update(result.status());
    if (!error_.ok()) stop_.request_stop();
  }

  Fleet& fleet_;
  const Work& work_;
  std::stop_source stop_;  // Asked by the caller, or when a share fails.
  const CallOptions options_;
  const std::stop_callback<std::function<void()>> forward_stop_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::queue<size_t> ended_;

  // Shares are known by their index, and are summed in that order, whichever ends first.
  absl::Status error_;
  std::vector<Statistics> statistics_;
  std::map<size_t, std::future<absl::StatusOr<Statistics>>> running_;
};

}  // namespace

absl::StatusOr<Statistics> Spread(Fleet& fleet, const Work& work) {
  const CallOptions options = fleet.dialing().Limit(work.options);
  SlabCutter cutter(work.plan, ShareBytes(work.plan, fleet.SpareStreams()), Cuts::kIndependent);
  if (cutter.needs_several_slabs() && !cutter.done()) {
    return Spreader(fleet, work, options).Run(cutter);
  }
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Fleet::Lane> lane, fleet.Take(options));
  return RunWithRetries(fleet, std::move(lane), work, WholeSlab(work.plan), options);
}

}  // namespace mxq
