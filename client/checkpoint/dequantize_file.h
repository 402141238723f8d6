// Plans the dequantizing of a safetensors file.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file.h"
#include "mxq/client/checkpoint/task.h"
#include "mxq/kernels/format/types.h"

namespace mxq::checkpoint {

struct DequantizeOptions {
  std::optional<DType> dtype;          // By default, each tensor's original one.
  std::optional<Direction> direction;  // By default, rowwise where there are such parts.
};

// Each quantized tensor gets its name back, and the rest are copied. A file without a manifest may
// hold only compact rowwise parts, whose dtype is taken to be bf16.
absl::StatusOr<FileJob> PlanDequantize(const Path& input, const DequantizeOptions& options);

}  // namespace mxq::checkpoint
