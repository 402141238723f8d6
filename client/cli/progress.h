// A progress line on a terminal.
#pragma once

#include <string>
#include <thread>

#include "mxq/base/progress.h"

namespace mxq::cli {

// A bar, the rate and the time left, for work that has taken `seconds` so far.
std::string ProgressLine(const Progress& progress, double seconds);

// While it lives, and if standard error is a terminal, it shows how far `progress` has come.
class ProgressBar {
 public:
  explicit ProgressBar(const Progress& progress);

 private:
  std::jthread painter_;
};

}  // namespace mxq::cli
