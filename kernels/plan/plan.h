// A checked spec, and the only source of its parts' types, shapes, sizes and offsets.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/format/scale_places.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq {

inline constexpr int kMaxRank = 32;
inline constexpr int64_t kMaxValues = int64_t{1} << 48;
inline constexpr int64_t kMaxGroups = 65536;
inline constexpr int64_t kMaxRowStride = INT32_MAX;
// These two bind matmuls, and plans that are not plain. FP4 with free blocks and no column
// weights has the third instead.
inline constexpr int64_t kMaxTiledRows = int64_t{1} << 30;
inline constexpr int64_t kMaxTiledCols = int64_t{1} << 20;
inline constexpr int64_t kMaxFp4Cols = int64_t{1} << 35;

// The shape of what `fusion` makes of values of this shape.
absl::StatusOr<std::vector<int64_t>> ShapeAfter(const Fusion& fusion, std::vector<int64_t> shape);

enum class Operation : uint8_t { kQuantize, kDequantize };

// What each value of a part is.
using ValueType = std::variant<Dtype, Element, ScaleType, IndexType, Packing>;

// A GPU describes each group, and then their totals, in this much of the workspace.
inline constexpr int64_t kTableBytesPerGroup = 2 * sizeof(Group);

// Byte offsets into the scratch memory of one launch. With dbias, it starts with fp32 [bands,
// cols].
struct WorkspaceLayout {
  int64_t gradient_sums = 0;  // fp32 [runs of columns, rows], for the gradient of row weights.
  int64_t group_table = 0;    // Unless there is one group, which the host knows.
  int64_t bytes = 0;
};

// A Plan exists only if it is valid. It is immutable, so threads may share one.
class Plan {
 public:
  // INVALID_ARGUMENT, naming the offending value, if the spec is inconsistent or past a limit.
  static absl::StatusOr<Plan> Create(QuantizeSpec spec);
  static absl::StatusOr<Plan> Create(DequantizeSpec spec);

  Operation operation() const { return operation_; }

  // The resolved spec, in which `group_rows` is empty only with device groups. Of a dequantize
  // plan, only the encoding and the dtype say anything.
  const QuantizeSpec& spec() const { return spec_; }
  const Encoding& encoding() const { return spec_.encoding; }

  int64_t rows() const { return rows_; }
  int64_t cols() const { return encoding().shape.back(); }

  // Quantize reads values, then any activation input and row weights. Dequantize reads data, then
  // scales. Any tensor scales follow, and last, column weights or device groups.
  std::span<const Part> inputs() const { return inputs_; }
  std::span<const Part> outputs() const { return outputs_; }

  // Zero for a part that is neither an input nor an output.
  int64_t bytes(Part part) const { return bytes_[part]; }
  int64_t input_bytes() const;
  int64_t output_bytes() const;
  int64_t workspace_bytes() const { return workspace().bytes; }

  // Where each group starts in `part`, and last, the part's size. Where that depends on device
  // groups, it is only the size. In transposed data, a group starts in each row at its offset.
  std::vector<int64_t> GroupOffsets(Part part) const;

  // Internal from here on: for mxq's own layers, and free to change.

  // Rowwise, compact and unfused, in short blocks: its rows can be cut at any of those.
  bool has_free_blocks() const;
  // That in MXFP8, where groups then change no byte.
  bool plain() const { return has_free_blocks() && encoding().format == Format::kMxfp8; }

  bool Reads(Part part) const;
  bool Writes(Part part) const;

  // Whether its parts are those of its pieces, one after the other.
  bool can_be_cut() const { return !has_device_groups() && !encoding().transpose_colwise; }

  bool has_device_groups() const { return encoding().device_groups.count > 0; }
  int64_t group_count() const;

  const BlockFormat& format() const { return BlockFormatOf(encoding().format); }
  ScalePlaces scale_places() const { return {encoding().scale_layout, format().block, cols()}; }

  // With `bytes`, these describe a part. Padded scales have no shape but their count.
  ValueType type(Part part) const;
  int value_bits(Part part) const;
  std::vector<int64_t> shape(Part part) const;
  int64_t cols(Part part) const;  // For a part that IsMatrix. Of FP4, they count bytes.

  int64_t total_bytes() const { return input_bytes() + output_bytes() + workspace_bytes(); }

  // OK if `actual` is the size of `part`; otherwise INVALID_ARGUMENT with both counts.
  absl::Status CheckBytes(Part part, int64_t actual) const;

  // What one group of `rows` rows takes of `part`.
  int64_t GroupBytes(Part part, int64_t rows) const;

  // For kernels. A plain plan has no groups and no bands. With device groups, it has no groups, and
  // the most bands that there can be.
  std::span<const Group> groups() const { return groups_; }
  int64_t bands() const { return bands_; }
  WorkspaceLayout workspace() const;

  // The same operation on another matrix, which must be no larger than this one.
  Plan ForPiece(std::vector<int64_t> group_rows, int64_t cols) const;
  Plan With(TensorScales source) const;  // For a plan that quantizes to NVFP4.

 private:
  static absl::StatusOr<Plan> Create(Operation operation, QuantizeSpec spec);

  Plan(Operation operation, QuantizeSpec spec);
  void ListParts();
  int64_t GroupValues(Part part, int64_t rows) const;
  int64_t MostBytes(Part part) const;

  Operation operation_;
  QuantizeSpec spec_;
  int64_t rows_;
  int64_t bands_ = 0;
  std::vector<Part> inputs_;
  std::vector<Part> outputs_;
  PerPart<int64_t> bytes_;
  std::vector<Group> groups_;
};

}  // namespace mxq
