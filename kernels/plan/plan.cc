#include "mxq/kernels/plan/plan.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "mxq/base/status.h"
#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/kernels/plan/operand.h"
#include "mxq/kernels/plan/options.h"

namespace mxq {
namespace {

bool HasFreeBlocks(const QuantizeSpec& spec) {
  return !BlockFormatOf(spec.encoding.format).has_float_scales() &&
         spec.encoding.direction == Direction::kRowwise &&
         spec.encoding.scale_layout == ScaleLayout::kCompact && spec.fusion == Fusion{} &&
         spec.block == ScaleBlock::k1x32 && spec.encoding.device_groups.count == 0;
}

bool IsOfColumns(Part part) { return part == Part::kDbias || part == Part::kColumnWeights; }

int64_t FoldedRows(const std::vector<int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies<>());
}

// Once this has passed, no size that a Plan computes can overflow.
absl::StatusOr<int64_t> CountRows(const std::vector<int64_t>& shape) {
  if (shape.empty() || shape.size() > kMaxRank) {
    return InvalidArgument("the shape has %d dimensions; expected 1 to %d", shape.size(), kMaxRank);
  }
  int64_t values = 1;
  for (const int64_t size : shape) {
    if (size < 0) return InvalidArgument("shape %s has a negative size", ShapeText(shape));
    if (size > kMaxValues / values) {
      return InvalidArgument("shape %s is too large; the limit is %d values", ShapeText(shape),
                             kMaxValues);
    }
    if (size > 0) values *= size;
  }
  return FoldedRows(shape);
}

absl::Status CheckGroups(const Encoding& encoding, int64_t rows) {
  const std::vector<int64_t>& group_rows = encoding.group_rows;
  const int64_t on_device = encoding.device_groups.count;
  if (const int64_t count = std::max(std::ssize(group_rows), on_device); count > kMaxGroups) {
    return InvalidArgument("%d groups are too many; the limit is %d", count, kMaxGroups);
  }
  if (on_device < 0) return InvalidArgument("there cannot be %d device groups", on_device);
  if (on_device > 0) {
    return group_rows.empty() ? absl::OkStatus()
                              : InvalidArgument("group_rows and device_groups exclude each other");
  }
  int64_t sum = 0;
  for (size_t group = 0; group < group_rows.size(); ++group) {
    if (group_rows[group] < 0 || __builtin_add_overflow(sum, group_rows[group], &sum)) {
      return InvalidArgument("group %d has %d rows; expected 0 to %d", group, group_rows[group],
                             rows);
    }
  }
  if (sum == rows) return absl::OkStatus();
  return InvalidArgument("the groups have %d rows in all, but the tensor has %d", sum, rows);
}

absl::Status OddColumns(const Fusion& fusion, int64_t cols) {
  return InvalidArgument("%s needs an even number of columns, not %d", NameOf(fusion.activation),
                         cols);
}

absl::Status CheckSides(const QuantizeSpec& spec, int64_t rows, int64_t cols) {
  const Format format = spec.encoding.format;
  const bool is_free = HasFreeBlocks(spec) && !spec.column_weights;
  if (is_free && format == Format::kMxfp8) return absl::OkStatus();
  const int64_t most_cols = is_free ? kMaxFp4Cols : kMaxTiledCols;
  if (rows <= kMaxTiledRows && cols <= most_cols) return absl::OkStatus();
  const bool is_formats_own = is_free || BlockFormatOf(format).has_float_scales();
  return InvalidArgument(
      "%d rows by %d columns is too large for %s; the limits are %d rows and %d columns", rows,
      cols,
      is_formats_own
          ? NameOf(format)
          : (spec.column_weights ? "column weights" : "colwise blocks, padded scales or fusions"),
      kMaxTiledRows, most_cols);
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ShapeAfter(const Fusion& fusion, std::vector<int64_t> shape) {
  if (!IsGated(fusion.activation)) return shape;
  MXQ_RETURN_IF_ERROR(CountRows(shape).status());
  if (!fusion.backward && shape.back() % 2 != 0) return OddColumns(fusion, shape.back());
  shape.back() = fusion.backward ? shape.back() * 2 : shape.back() / 2;
  return shape;
}

absl::StatusOr<Plan> Plan::Create(QuantizeSpec spec) {
  return Create(Operation::kQuantize, std::move(spec));
}

absl::StatusOr<Plan> Plan::Create(DequantizeSpec spec) {
  if (spec.encoding.direction == Direction::kBoth) {
    return InvalidArgument("dequantize reads one direction; expected rowwise or colwise, not both");
  }
  spec.encoding.transpose_colwise &= HasColwise(spec.encoding.direction);
  return Create(Operation::kDequantize,
                {.encoding = std::move(spec.encoding), .dtype = spec.dtype});
}

absl::StatusOr<Plan> Plan::Create(Operation operation, QuantizeSpec spec) {
  Encoding& encoding = spec.encoding;
  MXQ_RETURN_IF_ERROR(ResolveOptions(spec));
  MXQ_ASSIGN_OR_RETURN(const int64_t rows, CountRows(encoding.shape));
  if (encoding.device_groups.count == 0) {
    encoding.device_groups = {};
    if (encoding.group_rows.empty()) encoding.group_rows = {rows};
  }
  MXQ_RETURN_IF_ERROR(CheckGroups(encoding, rows));
  if (IsGated(spec.fusion.activation) && spec.fusion.backward && encoding.shape.back() % 2 != 0) {
    return OddColumns(spec.fusion, encoding.shape.back());
  }
  MXQ_RETURN_IF_ERROR(CheckSides(spec, rows, encoding.shape.back()));
  return Plan(operation, std::move(spec));
}

Plan::Plan(Operation operation, QuantizeSpec spec)
    : operation_(operation), spec_(std::move(spec)), rows_(FoldedRows(spec_.encoding.shape)) {
  ListParts();
  if (has_device_groups()) {
    for (const Part part : kAllParts) bytes_[part] = MostBytes(part);
    const int step = std::max(kBandRows, PaddingOf(encoding().scale_layout));
    bands_ = MostPaddedRows(rows_, group_count(), step) / kBandRows;
    return;
  }
  for (const Part part : kAllParts) {
    for (const int64_t rows : encoding().group_rows) bytes_[part] += GroupBytes(part, rows);
  }
  if (plain()) return;
  groups_ = PlaceGroups(encoding());
  bands_ = BandCount(encoding().scale_layout, groups_);
}

void Plan::ListParts() {
  inputs_ = {Part::kValues};
  if (spec_.fusion.backward) inputs_.push_back(Part::kActivationInput);
  if (spec_.fusion.row_weights) inputs_.push_back(Part::kRowWeights);
  if (HasRowwise(encoding().direction)) outputs_ = {Part::kRowwiseData, Part::kRowwiseScales};
  if (HasColwise(encoding().direction)) {
    outputs_.push_back(Part::kColwiseData);
    outputs_.push_back(Part::kColwiseScales);
  }
  if (spec_.fusion.dbias) outputs_.push_back(Part::kDbias);
  if (spec_.fusion.row_weights && spec_.fusion.backward) {
    outputs_.push_back(Part::kRowWeightsGradient);
  }
  if (operation_ == Operation::kDequantize) std::swap(inputs_, outputs_);
  if (spec_.tensor_scales == TensorScales::kMaxima) {
    outputs_ = {Part::kMaxima};
  } else if (format().has_tensor_scales()) {
    const bool finds =
        operation_ == Operation::kQuantize && spec_.tensor_scales == TensorScales::kFound;
    (finds ? outputs_ : inputs_).push_back(Part::kTensorScales);
  }
  if (spec_.column_weights) inputs_.push_back(Part::kColumnWeights);
  if (has_device_groups()) inputs_.push_back(Part::kGroups);
}

int64_t Plan::group_count() const {
  return std::max(std::ssize(encoding().group_rows), encoding().device_groups.count);
}

bool Plan::has_free_blocks() const { return HasFreeBlocks(spec_); }

bool Plan::Reads(Part part) const { return absl::c_linear_search(inputs_, part); }
bool Plan::Writes(Part part) const { return absl::c_linear_search(outputs_, part); }

int64_t Plan::input_bytes() const {
  return absl::c_accumulate(inputs_, int64_t{0}, [&](int64_t n, Part p) { return n + bytes(p); });
}

int64_t Plan::output_bytes() const {
  return absl::c_accumulate(outputs_, int64_t{0}, [&](int64_t n, Part p) { return n + bytes(p); });
}

absl::Status Plan::CheckBytes(Part part, int64_t actual) const {
  return OperandOf(*this, part).CheckBytes(actual);
}

ValueType Plan::type(Part part) const {
  if (IsData(part) && format().is_fp4()) return Packing::kE2M1Pair;
  if (IsData(part)) return encoding().element;
  if (IsScales(part)) return format().scale;
  if (part == Part::kGroups) return encoding().device_groups.type;
  return IsMatrix(part) ? spec_.dtype : Dtype::kF32;
}

int Plan::value_bits(Part part) const {
  if (IsData(part)) return CHAR_BIT;
  if (part == Part::kGroups) return CHAR_BIT * SizeOf(encoding().device_groups.type);
  return IsScales(part) ? format().scale_bits : CHAR_BIT * SizeOf(std::get<Dtype>(type(part)));
}

std::vector<int64_t> Plan::shape(Part part) const {
  std::vector<int64_t> shape = encoding().shape;
  if (IsOfColumns(part)) return {group_count(), cols()};
  if (IsOfGroups(part)) return {group_count()};
  if (part == Part::kColwiseData && encoding().transpose_colwise) return {cols(), rows()};
  if (!IsScales(part)) {
    shape.pop_back();
    if (IsMatrix(part)) shape.push_back(cols(part));
    return shape;
  }
  if (encoding().scale_layout != ScaleLayout::kCompact) {
    return {bytes(part) * CHAR_BIT / value_bits(part)};
  }
  auto [height, width] = format().block;
  if (part == Part::kColwiseScales) std::swap(height, width);
  shape.back() = width == kWholeRow ? 1 : CeilDiv(cols(), width);
  if (height == 1) return shape;
  int64_t lines = has_device_groups() ? MostPaddedRows(rows_, group_count(), height) / height : 0;
  for (const int64_t rows : encoding().group_rows) lines += CeilDiv(rows, height);
  return {lines, shape.back()};
}

int64_t Plan::cols(Part part) const {
  if (part == Part::kColwiseData && encoding().transpose_colwise) return rows();
  if (IsData(part)) return CeilDiv(cols() * format().element_bits, CHAR_BIT);
  if (part != Part::kValues || !IsGated(spec_.fusion.activation)) return cols();
  return spec_.fusion.backward ? cols() / 2 : cols() * 2;
}

int64_t Plan::GroupValues(Part part, int64_t rows) const {
  if (IsOfGroups(part)) return IsOfColumns(part) ? cols() : 1;
  if (IsMatrix(part)) return rows * (part == Part::kColwiseData ? cols() : cols(part));
  if (!IsScales(part) || format().block.cols == kWholeRow) return rows;
  const auto grid = part == Part::kRowwiseScales ? ScaleGrid::Rowwise : ScaleGrid::Colwise;
  return grid(encoding().scale_layout, rows, cols(), format().block).count();
}

int64_t Plan::GroupBytes(Part part, int64_t rows) const {
  return Reads(part) || Writes(part) ? GroupValues(part, rows) * (value_bits(part) / CHAR_BIT) : 0;
}

int64_t Plan::MostBytes(Part part) const {
  if (IsOfGroups(part)) return group_count() * GroupBytes(part, 0);
  int64_t step = IsScales(part) ? PaddingOf(encoding().scale_layout) : 1;
  if (part == Part::kRowwiseScales) step = std::max(step, format().block.rows);
  if (part == Part::kColwiseScales) step = std::max(step, format().block.cols);
  return GroupBytes(part, MostPaddedRows(rows_, group_count(), step));
}

std::vector<int64_t> Plan::GroupOffsets(Part part) const {
  if (has_device_groups()) return {bytes(part)};
  const bool is_transposed = part == Part::kColwiseData && encoding().transpose_colwise;
  std::vector<int64_t> offsets = {0};
  for (const int64_t rows : encoding().group_rows) {
    offsets.push_back(offsets.back() + (is_transposed ? rows : GroupBytes(part, rows)));
  }
  offsets.back() = bytes(part);
  return offsets;
}

WorkspaceLayout Plan::workspace() const {
  const int64_t runs = CeilDiv(cols(), kGradientRunCols);
  WorkspaceLayout layout;
  layout.gradient_sums = bands_ * GroupBytes(Part::kDbias, kBandRows);
  layout.group_table =
      RoundUp(layout.gradient_sums + runs * bytes(Part::kRowWeightsGradient), alignof(Group));
  const bool has_table = has_device_groups() || groups_.size() > 1;
  layout.bytes = layout.group_table + (has_table ? (group_count() + 1) * kTableBytesPerGroup : 0);
  return layout;
}

Plan Plan::ForPiece(std::vector<int64_t> group_rows, int64_t cols) const {
  const int64_t rows = absl::c_accumulate(group_rows, int64_t{0});
  return {operation_,
          {.encoding = {.shape = {rows, cols},
                        .group_rows = std::move(group_rows),
                        .element = encoding().element,
                        .direction = encoding().direction,
                        .scale_layout = encoding().scale_layout,
                        .format = encoding().format,
                        .transpose_colwise = encoding().transpose_colwise},
           .dtype = spec_.dtype,
           .rule = spec_.rule,
           .fusion = spec_.fusion,
           .report_errors = spec_.report_errors,
           .block = spec_.block,
           .tensor_scales = spec_.tensor_scales,
           .column_weights = spec_.column_weights}};
}

Plan Plan::With(TensorScales source) const {
  QuantizeSpec spec = spec_;
  spec.tensor_scales = source;
  spec.column_weights &= source != TensorScales::kMaxima;
  return {operation_, std::move(spec)};
}

}  // namespace mxq
