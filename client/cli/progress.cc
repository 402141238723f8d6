#include "mxq/client/cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <future>
#include <iostream>
#include <string>

#include "mxq/client/cli/units.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kRedrawInterval = std::chrono::milliseconds(100);
constexpr char kClearLine[] = "\r\x1b[K";
constexpr int kBarWidth = 24;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string ProgressLine(int64_t done, int64_t total, double seconds) {
  const double share = done < total ? static_cast<double>(done) / static_cast<double>(total) : 1;
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  std::string line =
      absl::StrFormat("[%-*s] %3.0f%% of %s", kBarWidth, bar, 100 * share, SizeText(total));
  if (done > 0) {
    absl::StrAppendFormat(&line, ", %s, %.0f s left", RateText(done, seconds),
                          seconds / share - seconds);
  }
  return line;
}

}  // namespace

absl::StatusOr<double> RunWithProgress(int64_t total_bytes, const Work& work) {
  const Clock::time_point start = Clock::now();
  checkpoint::Progress progress = 0;
  std::future<absl::Status> result = std::async(std::launch::async, work, std::ref(progress));
  if (isatty(STDERR_FILENO) == 1) {
    do {
      std::cerr << kClearLine + ProgressLine(progress, total_bytes, SecondsSince(start));
    } while (result.wait_for(kRedrawInterval) != std::future_status::ready);
    std::cerr << kClearLine;
  }
  MXQ_RETURN_IF_ERROR(result.get());
  return SecondsSince(start);
}

}  // namespace mxq::cli
