// A model's tensors, with each quantized weight put together from its parts.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/model/quantized_weight.h"
#include "mxq/checkpoint/safetensors/view.h"

namespace mxq::checkpoint {

struct ModelTensor {
  // As stored, or if it is quantized, decoded to `dtype`.
  View Values(Dtype dtype) const;

  // Of a quantized weight, this is its elements, but with the name and shape of its values.
  StoredTensor stored;
  std::optional<QuantizedWeight> quantized;
  bool is_turned = false;  // That holds the transposes of its matrices, as gpt-oss's experts do.
};

using ModelTensors = std::map<std::string, ModelTensor>;

// If the config has a dialect, scales are looked for, in any shard. Those of the attention's cache
// are left out, since they suit only the model as it is.
absl::StatusOr<ModelTensors> GatherTensors(const ModelFolder& model);

// By the name that a shard has for each: that of its elements, if it is quantized.
std::map<std::string, const ModelTensor*> ByStoredName(const ModelTensors& tensors);

// That of most quantized values, if there are any.
std::optional<Format> MainFormatOf(const ModelTensors& tensors);

// Of each tensor's name, shape and a few of its bytes. It does not depend on the shards.
absl::StatusOr<std::string> FingerprintOf(const ModelTensors& tensors);

// An error if a tensor is quantized in a way that mxq does not read.
absl::Status CheckAllRead(const ModelTensors& tensors, const ModelConfig& config);

}  // namespace mxq::checkpoint
