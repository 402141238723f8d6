// A model's tensors as a loader that knows no quantization takes them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/model/tensors.h"

namespace mxq::checkpoint {

// The experts that a conversion took apart.
absl::StatusOr<std::vector<ExpertJoin>> FindJoins(const ModelFolder& model,
                                                  const ModelTensors& tensors, Dtype dtype);

struct PlainTensor {
  View values;                       // In f32, if they were quantized.
  int64_t stored_bytes = 0;          // Scales included.
  std::optional<Format> format;      // What they were in.
  std::optional<float> input_scale;  // Of fused experts, the largest.
};

absl::StatusOr<std::map<std::string, PlainTensor>> PlainTensorsOf(const ModelFolder& model,
                                                                  const ModelTensors& tensors);

}  // namespace mxq::checkpoint
