// Finds tensors that have the same bytes, as tied weights do, so that they are stored once.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "mxq/checkpoint/compress/manifest.h"
#include "mxq/checkpoint/compress/treatment.h"

namespace mxq::checkpoint {

// Sets `same_as` where two are also to be treated alike. It reads a few samples of a tensor, and
// all of it only if those match another's.
absl::Status FindTwins(std::span<CompressedTensor> tensors, std::span<const Treatment> treatments);

}  // namespace mxq::checkpoint
