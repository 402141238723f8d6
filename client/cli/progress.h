// A progress line on a terminal.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/task.h"

namespace mxq::cli {

using Work = std::function<absl::Status(checkpoint::Progress& progress)>;

// Runs `work`, which will read `total_bytes`, and gives the seconds that it took. Meanwhile, if
// standard error is a terminal, it shows how far the work has come.
absl::StatusOr<double> RunWithProgress(int64_t total_bytes, const Work& work);

}  // namespace mxq::cli
