// Measures a tensor against its original.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/view.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {

// A consumer of the tensor `held` that gives its error as rowwise statistics. A run of 32 values is
// counted as not finite if the two differ there in a NaN or an Inf. Types that are no floats have
// no error to measure, so a difference in them is an error.
absl::StatusOr<Consumer> CompareWith(const View& original, const TensorHeader& held);

}  // namespace mxq::checkpoint
