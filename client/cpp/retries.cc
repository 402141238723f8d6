#include "mxq/client/cpp/retries.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "mxq/base/status.h"

namespace mxq {
namespace {

// When to give up on a piece of work.
class Patience {
 public:
  explicit Patience(const Fleet& fleet) : fleet_(fleet) {}

  bool Bears(const absl::Status& setback) {
    const Clock::time_point now = Clock::now();
    const std::chrono::milliseconds retry_time = fleet_.options().retry_time;
    if (absl::IsResourceExhausted(setback)) {
      failures_ = 0;  // A server that is full is at least at work.
      first_refusal_ = std::min(first_refusal_, now);
      return now - first_refusal_ < kRetryTimesWhenFull * retry_time;
    }
    if (failures_++ == 0) first_failure_ = now;
    // One try can take all of the time, and every server should get one.
    return now - first_failure_ < retry_time || failures_ < fleet_.size();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kRetryTimesWhenFull = 30;

  const Fleet& fleet_;
  Clock::time_point first_refusal_ = Clock::time_point::max();
  Clock::time_point first_failure_;
  int failures_ = 0;  // In a row.
};

}  // namespace

absl::Status Retry(Fleet& fleet, std::unique_ptr<Fleet::Lane> lane, const Attempt& attempt,
                   const CallOptions& options) {
  Patience patience(fleet);
  while (true) {
    absl::Status status = attempt(lane->connection());
    if (status.ok()) lane->ReportSuccess();
    if (!IsSetback(status) || !patience.Bears(status)) return status;
    lane->ReportSetback(status);
    lane.reset();
    absl::StatusOr<std::unique_ptr<Fleet::Lane>> next = fleet.Take(options);
    if (!next.ok()) return WithContext(next.status(), std::string(status.message()));
    lane = *std::move(next);
  }
}

}  // namespace mxq
