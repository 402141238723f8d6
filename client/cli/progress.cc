#include "mxq/client/cli/progress.h"

#include <unistd.h>

#include <condition_variable>
#include <iostream>
#include <mutex>
#include <string>

#include "mxq/client/cli/units.h"

namespace mxq::cli {
namespace {

constexpr auto kRedrawInterval = std::chrono::milliseconds(100);
constexpr char kClearLine[] = "\r\x1b[K";
constexpr int kBarWidth = 24;

std::string ProgressLine(int64_t done, int64_t total, double seconds) {
  const double share =
      total > 0 ? std::min(1.0, static_cast<double>(done) / static_cast<double>(total)) : 0;
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  std::string line = absl::StrFormat("[%-*s] %3.0f%%", kBarWidth, bar, 100 * share);
  if (total > 0) absl::StrAppendFormat(&line, " of %s", SizeText(total));
  if (share > 0) {
    absl::StrAppendFormat(&line, ", %s, %s left", RateText(done, seconds),
                          DurationText(seconds / share - seconds));
  }
  return line;
}

}  // namespace

ProgressBar::ProgressBar(const checkpoint::Progress& progress) {
  if (isatty(STDERR_FILENO) != 1) return;
  painter_ = std::jthread([this, &progress](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any alarm;
    for (bool stopped = false; !stopped;) {
      stopped = alarm.wait_for(lock, stop, kRedrawInterval, [&] { return stop.stop_requested(); });
      std::cerr << kClearLine + ProgressLine(progress.done, progress.total, seconds());
    }
    std::cerr << kClearLine;
  });
}

double ProgressBar::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace mxq::cli
