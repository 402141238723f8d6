// Weights that would not be finite in an engine.
#pragma once

#include "absl/status/status.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// For a task that has written matrices of e4m3, and after them the scales of each. Rounding can
// carry a value past the largest of its type. mxq saturates that on decoding, but engines do not.
absl::Status CheckFiniteInEngines(const Task& task);

}  // namespace mxq::checkpoint
