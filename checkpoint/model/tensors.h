// A model's tensors, with each FP8 one joined to its scales.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/block_fp8.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/safetensors/view.h"

namespace mxq::checkpoint {

struct ModelTensor {
  StoredTensor stored;
  std::optional<BlockScales> scales;

  // As stored, or if it has scales, decoded to `dtype`.
  View Values(Dtype dtype) const {
    return scales ? Decoded(stored, *scales, dtype) : ViewOf(stored);
  }
};

using ModelTensors = std::map<std::string, ModelTensor>;

// Scales are looked for, in any shard, if the config says that the model is block-FP8 or MXFP8.
absl::StatusOr<ModelTensors> GatherTensors(const ModelFolder& model);

}  // namespace mxq::checkpoint
