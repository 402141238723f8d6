#include "mxq/client/cli/progress.h"

#include <unistd.h>

#include <iostream>
#include <string>

#include "mxq/base/time.h"
#include "mxq/client/cli/units.h"

namespace mxq::cli {
namespace {

constexpr auto kRedrawInterval = std::chrono::milliseconds(100);
constexpr char kClearLine[] = "\r\x1b[K";
constexpr int kBarWidth = 24;

}  // namespace

std::string ProgressLine(const Progress& progress, double seconds) {
  const int64_t done = progress.done;
  const int64_t total = progress.total;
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

ProgressBar::ProgressBar(const Progress& progress) {
  if (isatty(STDERR_FILENO) != 1) return;
  painter_ = std::jthread([&progress](const std::stop_token& stop) {
    const auto start = std::chrono::steady_clock::now();
    for (bool stopped = false; !stopped;) {
      stopped = !Sleep(kRedrawInterval, stop);
      std::cerr << kClearLine + ProgressLine(progress, SecondsSince(start));
    }
    std::cerr << kClearLine;
  });
}

}  // namespace mxq::cli
