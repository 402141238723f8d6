// Whether a model can be converted at all, and as what family.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/family_table.h"
#include "mxq/checkpoint/model/tensors.h"

namespace mxq::checkpoint {

// It goes by what the tensors are, since a config may still name a quantization that is long
// undone.
absl::Status CheckConvertible(const ModelTensors& tensors, const ModelConfig& config);

// Without `guess`, it is an error if the table has neither the model's type nor any of its names.
absl::StatusOr<Family> FindFamily(const FamilyTable& table, const ModelTensors& tensors,
                                  const ModelConfig& config, bool guess);

}  // namespace mxq::checkpoint
