// What a conversion does to each of a model's matrices, and for whom.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/calibration.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/convert/shared_scales.h"
#include "mxq/checkpoint/selection/description.h"

namespace mxq::checkpoint {

struct Layers {
  bool are_mixed() const { return FormatsOf(linears).size() > 1; }

  std::vector<Linear> linears;
  Audience audience;
  Description description;
  SharedScales scales;
  std::optional<Calibration> calibration;
  InputScales input_scales;  // Empty unless NVFP4's activations are quantized.
  std::vector<std::string> warnings;
};

// An error for options that contradict each other, whatever the model.
absl::Status CheckOptions(const ConvertOptions& options);

absl::StatusOr<Layers> PlanLayers(const ModelTensors& tensors, const ExpertSplits& splits,
                                  const ModelConfig& config, const FamilyTable& table,
                                  const Family& family, const ConvertOptions& options);

}  // namespace mxq::checkpoint
