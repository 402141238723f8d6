// Which of a model's matrices could be quantized, whatever the engine.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/selection/layer_formats.h"
#include "mxq/checkpoint/selection/linear.h"
#include "mxq/checkpoint/tasks/patterns.h"

namespace mxq::checkpoint {

// The user's say. None of it quantizes what would stay without it.
struct Choices {
  Patterns skip;
  Patterns only;
  std::vector<LayerFormat> formats;
};

// Each 2-D weight, each matrix of fused experts, and each other large tensor of the repeated
// layers. It is an error if experts in a layout that is not known would be left without the user's
// say.
absl::StatusOr<std::vector<Linear>> SelectLinears(const ModelTensors& tensors,
                                                  const ExpertSplits& splits, const Family& family,
                                                  Format format, Choices& choices,
                                                  std::vector<std::string>& warnings);

}  // namespace mxq::checkpoint
