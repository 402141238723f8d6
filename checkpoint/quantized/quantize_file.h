// Plans the quantizing of a safetensors file.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq::checkpoint {

struct QuantizeOptions {
  // For every tensor, which supplies its own shape and dtype.
  QuantizeSpec spec;
  // In place of the spec's groups: one for each index of a tensor's first dimension.
  bool leading_groups = false;
  // For a backward activation, and for row weights: files with tensors of the same names.
  std::optional<Path> activation_input;
  std::optional<Path> row_weights;
  std::optional<Path> column_weights;
  // For every group of NVFP4, in place of its own.
  std::optional<float> tensor_scale;
  // Let a block with a NaN or an Inf become all NaN, where it would be an error.
  bool allow_nonfinite = false;
};

// Each bf16, f16 or f32 tensor of rank 1 or more becomes its parts. The rest are copied.
absl::StatusOr<FilePlan> PlanQuantize(const Path& input, const QuantizeOptions& options);

}  // namespace mxq::checkpoint
