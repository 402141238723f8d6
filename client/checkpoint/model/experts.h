// Tensors that hold all of a layer's experts. Engines take them as one matrix for each projection
// of each expert, [N, K].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/model/config.h"
#include "mxq/client/checkpoint/model/tensors.h"
#include "mxq/client/checkpoint/view.h"

namespace mxq::checkpoint {

// By name and shape, in a layout that is known or not. Their biases count too.
bool IsFusedExperts(const TensorHeader& tensor, const ModelConfig& config);

struct ExpertSplit {
  // "….experts.0.gate_proj.weight", "….experts.0.up_proj.weight", "….experts.1.gate_proj.weight"…
  std::vector<std::string> names;
  std::vector<int64_t> shape;  // Of each.
  bool transposed = false;
  int64_t interleaved = 1;
  // Loaders of this family's quantized models take no fused experts, even unquantized ones.
  bool required = false;

  // The tensors of `names`, one after the other.
  View Stack(View fused) const;
  std::vector<TensorHeader> Headers(StoredType type) const;
};

// The layout comes from the model's type, and must agree with the config's sizes. An error says why
// it is not known.
absl::StatusOr<ExpertSplit> SplitExperts(const TensorHeader& fused, const ModelTensors& tensors,
                                         const ModelConfig& config);

}  // namespace mxq::checkpoint
