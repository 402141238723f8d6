// Plans the dequantizing of a safetensors file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/view.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::checkpoint {

struct DequantizeOptions {
  std::optional<Dtype> dtype;          // By default, each tensor's original one.
  std::optional<Direction> direction;  // By default, rowwise where there are such parts.
};

// One tensor of a quantized file.
struct QuantizedParts {
  std::string name;
  QuantizeSpec made_by;
  std::map<Part, View> parts;

  absl::StatusOr<Plan> DecodingPlan(const DequantizeOptions& options) const;
};

// How errors name a file that should hold quantized tensors. Ask before taking them.
std::string ContextOf(const Safetensors& file);

// Removes the quantized tensors' parts from `file`, and the manifest.
absl::StatusOr<std::vector<QuantizedParts>> TakeQuantized(Safetensors& file);

// Each quantized tensor gets its name back, and the rest are copied. A file without a manifest may
// hold only compact rowwise parts, whose dtype is taken to be bf16.
absl::StatusOr<FilePlan> PlanDequantize(const Path& input, const DequantizeOptions& options);

}  // namespace mxq::checkpoint
