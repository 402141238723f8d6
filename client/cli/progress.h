// A progress line on a terminal.
#pragma once

#include <chrono>
#include <thread>

#include "mxq/base/time.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::cli {

// While it lives, and if standard error is a terminal, it shows how far `progress` has come.
class ProgressBar {
 public:
  explicit ProgressBar(const checkpoint::Progress& progress);

  // Since it was made.
  double seconds() const { return SecondsSince(start_); }

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::jthread painter_;
};

}  // namespace mxq::cli
