// Plans the product of two quantized files.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

struct MatmulOptions {
  Dtype dtype = Dtype::kF32;
  std::optional<Direction> direction;  // By default, rowwise if both files have such parts.
};

// Each file holds one quantized tensor, as PlanDequantize would read it; any others are ignored.
// The output holds the tensor "product".
absl::StatusOr<FilePlan> PlanMatmul(const Path& a, const Path& b, const MatmulOptions& options);

}  // namespace mxq::checkpoint
