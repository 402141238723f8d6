// The models that convert refuses, because the result would load and be wrong, or warns about.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/client/checkpoint/model_config.h"
#include "mxq/client/checkpoint/tensor.h"

namespace mxq::checkpoint {

// An error, naming the setting or the tensor, for a model that is already quantized, has fused
// experts, ties whole layers together, or is built of layers that only look like Linear ones.
absl::Status CheckConvertible(std::span<const TensorHeader> tensors, const ModelConfig& config);

// What a user should know before trusting the converted model.
std::vector<std::string> Caveats(std::span<const TensorHeader> tensors, const ModelConfig& config);

}  // namespace mxq::checkpoint
