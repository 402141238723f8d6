#include "mxq/kernels/plan/matmul_plan.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "mxq/base/status.h"
#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {
namespace {

using Shape = std::vector<int64_t>;

absl::Status CheckGroupCounts(const OperandPlan& a, const OperandPlan& b) {
  if (a.parts().group_count() == b.parts().group_count()) return absl::OkStatus();
  return InvalidArgument("a has %d group(s) and b has %d; expected as many in each",
                         a.parts().group_count(), b.parts().group_count());
}

// Of the rowwise form and the mixed one.
absl::StatusOr<Shape> RowwiseShape(const OperandPlan& a, const OperandPlan& b) {
  const bool is_mixed = b.encoding().direction == Direction::kColwise;
  if (b.parts().has_device_groups()) {
    return InvalidArgument("the groups of b must be of one size, and so cannot be device groups");
  }
  if (!is_mixed && a.cols() != b.cols()) {
    return InvalidArgument("rowwise operands need the same last dimension, not %d and %d", a.cols(),
                           b.cols());
  }
  MXQ_RETURN_IF_ERROR(CheckGroupCounts(a, b));
  const std::vector<int64_t>& rows = b.encoding().group_rows;
  if (const auto at = absl::c_adjacent_find(rows, std::not_equal_to<>()); at != rows.end()) {
    return InvalidArgument(
        "the groups of b must be of one size, but group %d has %d rows and group 0 has %d",
        at + 1 - rows.begin(), at[1], at[0]);
  }
  if (is_mixed && a.cols() != rows.front()) {
    return InvalidArgument(
        "a rowwise a has %d columns, so a colwise b needs as many rows in each group, not %d",
        a.cols(), rows.front());
  }
  Shape shape = a.encoding().shape;
  shape.back() = is_mixed ? b.cols() : rows.front();
  return shape;
}

absl::StatusOr<Shape> ColwiseShape(const OperandPlan& a, const OperandPlan& b) {
  if (a.rows() != b.rows()) {
    return InvalidArgument("colwise operands need the same number of rows, not %d and %d", a.rows(),
                           b.rows());
  }
  MXQ_RETURN_IF_ERROR(CheckGroupCounts(a, b));
  if (a.encoding().device_groups != b.encoding().device_groups) {
    return InvalidArgument("colwise operands need the same groups, given in the same way");
  }
  if (a.encoding().transpose_colwise != b.encoding().transpose_colwise) {
    return InvalidArgument("colwise operands must both be transposed, or neither");
  }
  const std::vector<int64_t>& rows = a.encoding().group_rows;
  if (const auto [in_a, in_b] = absl::c_mismatch(rows, b.encoding().group_rows);
      in_a != rows.end()) {
    return InvalidArgument(
        "colwise operands need the same groups, but group %d has %d rows in a and %d in b",
        in_a - rows.begin(), *in_a, *in_b);
  }
  return Shape{a.parts().group_count(), a.cols(), b.cols()};
}

absl::StatusOr<Plan> PlanProduct(const OperandPlan& a, const OperandPlan& b, Dtype dtype) {
  const Direction direction = a.encoding().direction;
  if (direction == Direction::kColwise && b.encoding().direction != direction) {
    return InvalidArgument("a is colwise and b is rowwise; expected a colwise b, or a rowwise a");
  }
  MXQ_ASSIGN_OR_RETURN(Shape shape,
                       direction == Direction::kRowwise ? RowwiseShape(a, b) : ColwiseShape(a, b));
  return WithContext(Plan::Create(DequantizeSpec{{std::move(shape)}, dtype}), "the product");
}

ProductOperand BindOperand(const OperandPlan& operand, const OperandBuffers& buffers) {
  const std::vector<int64_t>& rows = operand.encoding().group_rows;
  const bool are_even = !rows.empty() && absl::c_count(rows, rows.front()) == std::ssize(rows);
  const int64_t least_stride = operand.parts().cols(operand.data_part());
  return {.data = static_cast<const uint8_t*>(buffers.data),
          .scales = static_cast<const uint8_t*>(buffers.scales),
          .groups = are_even ? nullptr : operand.groups().data(),
          .rows = static_cast<int32_t>(operand.rows()),
          .group_rows = static_cast<int32_t>(are_even ? rows.front() : 0),
          .cols = static_cast<int32_t>(operand.cols()),
          .row_stride =
              static_cast<int32_t>(buffers.row_stride != 0 ? buffers.row_stride : least_stride),
          .layout = operand.encoding().scale_layout,
          .format = FormatOf(operand.encoding().element),
          .colwise = operand.encoding().direction == Direction::kColwise,
          .transposed = operand.encoding().transpose_colwise,
          .unquantized = operand.unquantized(),
          .block_format = operand.encoding().format};
}

}  // namespace

absl::StatusOr<OperandPlan> OperandPlan::Create(const char* name, Encoding encoding,
                                                bool unquantized) {
  if (unquantized && encoding.direction != Direction::kRowwise) {
    return InvalidArgument("%s: an unquantized operand must be rowwise", name);
  }
  if (encoding.direction == Direction::kBoth) {
    return InvalidArgument("%s: matmul reads one direction; expected rowwise or colwise, not both",
                           name);
  }
  MXQ_ASSIGN_OR_RETURN(Plan parts,
                       WithContext(Plan::Create(DequantizeSpec{std::move(encoding)}), name));
  if (parts.rows() > kMaxTiledRows || parts.cols() > kMaxTiledCols) {
    return InvalidArgument(
        "%s: shape %s is too large for matmul; the limits are %d rows and %d columns", name,
        ShapeText(parts.encoding().shape), kMaxTiledRows, kMaxTiledCols);
  }
  return OperandPlan(std::move(parts), unquantized);
}

OperandPlan::OperandPlan(Plan parts, bool unquantized)
    : parts_(std::move(parts)),
      groups_(PlaceGroups(parts_.encoding())),
      unquantized_(unquantized) {}

absl::StatusOr<MatmulPlan> MatmulPlan::Create(MatmulSpec spec) {
  if (spec.dtype != Dtype::kF32 && spec.dtype != Dtype::kBf16) {
    return InvalidArgument("the product's dtype is %s; expected f32 or bf16", NameOf(spec.dtype));
  }
  MXQ_ASSIGN_OR_RETURN(OperandPlan a,
                       OperandPlan::Create("a", std::move(spec.a), spec.a_unquantized));
  MXQ_ASSIGN_OR_RETURN(OperandPlan b, OperandPlan::Create("b", std::move(spec.b)));
  if (a.encoding().format != Format::kMxfp8 || b.parts().format().has_float_scales()) {
    return InvalidArgument(
        "matmul is not offered with %s by %s; a may be mxfp8 or bf16, and b mxfp8, mxfp4 or nvfp4",
        a.unquantized() ? "bf16" : NameOf(a.encoding().format), NameOf(b.encoding().format));
  }
  absl::StatusOr<Plan> product = PlanProduct(a, b, spec.dtype);
  if (product.ok()) return MatmulPlan(std::move(a), std::move(b), *std::move(product));
  return WithContext(product.status(),
                     absl::StrFormat("cannot multiply a %s by b %s", ShapeText(a.encoding().shape),
                                     ShapeText(b.encoding().shape)));
}

MatmulPlan::MatmulPlan(OperandPlan a, OperandPlan b, Plan product)
    : a_(std::move(a)), b_(std::move(b)), product_(std::move(product)) {
  using enum MatmulInput;
  inputs_ = {kAData, kAScales, kBData, kBScales};
  if (a_.unquantized()) std::erase(inputs_, kAScales);
  if (b_.parts().Reads(Part::kTensorScales)) inputs_.push_back(kBTensorScales);
  if (has_device_groups()) inputs_.push_back(kAGroups);
}

int64_t MatmulPlan::input_bytes() const {
  return a_.data_bytes() + a_.scales_bytes() + b_.data_bytes() + b_.scales_bytes() +
         a_.parts().bytes(Part::kGroups) + b_.parts().bytes(Part::kTensorScales);
}

int64_t MatmulPlan::workspace_bytes() const {
  const bool has_tables = has_device_groups() || group_count() > 1;
  return has_tables ? 2 * (group_count() + 1) * kTableBytesPerGroup : 0;
}

double MatmulPlan::multiply_adds() const {
  return static_cast<double>(a_.rows() * a_.cols()) * static_cast<double>(product_.cols());
}

Product MatmulPlan::Bind(const MatmulBuffers& buffers) const {
  return {.a = BindOperand(a_, buffers.a),
          .b = BindOperand(b_, buffers.b),
          .group_count = static_cast<int32_t>(group_count()),
          .cols = static_cast<int32_t>(product_.cols()),
          .dtype = dtype(),
          .values = buffers.product,
          .tensor_scales = b_.parts().Reads(Part::kTensorScales)
                               ? static_cast<const float*>(buffers.b.tensor_scales)
                               : nullptr};
}

}  // namespace mxq
