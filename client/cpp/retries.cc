#include "mxq/client/cpp/retries.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/base/time.h"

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

absl::Status Retry(Fleet& fleet, const Attempt& attempt, const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Fleet::Lane> lane, fleet.Take(options));
  return Retry(fleet, std::move(lane), attempt, options);
}

absl::Status RetryOn(const Fleet& fleet, const std::shared_ptr<Connection>& connection,
                     const Attempt& attempt, const CallOptions& options) {
  constexpr std::chrono::milliseconds kPause{200};
  Patience patience(fleet);
  for (bool is_first = true;; is_first = false) {
    absl::Status status = attempt(connection);
    if (!IsSetback(status) || !patience.Bears(status)) return status;
    if (is_first && fleet.options().on_setback) fleet.options().on_setback(status);
    Sleep(kPause, options.stop);
    MXQ_RETURN_IF_ERROR(WithContext(options.Check(), std::string(status.message())));
  }
}

}  // namespace mxq
