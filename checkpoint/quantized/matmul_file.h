// Plans the product of two quantized files.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/base/enum_names.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// See MatmulSpec.
enum class MatmulForm : uint8_t { kRowwise, kColwise, kMixed };

struct MatmulOptions {
  Dtype dtype = Dtype::kF32;
  std::optional<MatmulForm> form;   // By default, rowwise if both files have such parts.
  std::vector<int64_t> group_rows;  // Of an unquantized `a`.
};

// Each file holds one quantized tensor, as PlanDequantize would read it; any others are ignored.
// `a` may instead be a plain file of one bf16 tensor. The output holds the tensor "product".
absl::StatusOr<FilePlan> PlanMatmul(const Path& a, const Path& b, const MatmulOptions& options);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::MatmulForm, "direction", "rowwise", "colwise", "mixed");
