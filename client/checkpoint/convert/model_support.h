// The models that convert refuses, because the result would load and be wrong, or warns about.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/client/checkpoint/convert/linear.h"
#include "mxq/client/checkpoint/model/config.h"
#include "mxq/client/checkpoint/model/dialect.h"
#include "mxq/client/checkpoint/model/tensors.h"

namespace mxq::checkpoint {

// An error, naming the setting or the tensor, for a model that is quantized other than in
// block-FP8, ties whole layers together, or is built of layers that only look like Linear ones.
absl::Status CheckConvertible(const ModelConfig& config);
absl::Status CheckConvertible(const ModelTensors& tensors);

// What a user should know before trusting the converted model.
std::vector<std::string> Caveats(std::span<const Linear> linears, const ModelTensors& tensors,
                                 const ModelConfig& config, Dialect dialect);

}  // namespace mxq::checkpoint
