// A checked spec, and the only source of its parts' types, shapes, sizes and offsets.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq {

inline constexpr int kMaxRank = 32;
inline constexpr int64_t kMaxValues = int64_t{1} << 48;
inline constexpr int64_t kMaxGroups = 65536;
inline constexpr int64_t kMaxRowStride = INT32_MAX;
// These two bind only plans with colwise blocks, padded scales or a fusion, and matmuls.
inline constexpr int64_t kMaxTiledRows = int64_t{1} << 30;
inline constexpr int64_t kMaxTiledCols = int64_t{1} << 20;

enum class Operation : uint8_t { kQuantize, kDequantize };

// What each value of a part is.
using ValueType = std::variant<Dtype, Element, ScaleType>;

// Byte offsets into the scratch memory of one launch. With dbias, it starts with fp32 [bands,
// cols].
struct WorkspaceLayout {
  int64_t groups = 0;       // Group[groups], with more than one group.
  int64_t band_groups = 0;  // Group[bands], likewise: the group of each band.
  int64_t bytes = 0;
};

// A Plan exists only if it is valid. It is immutable, so threads may share one.
class Plan {
 public:
  // INVALID_ARGUMENT, naming the offending value, if the spec is inconsistent or past a limit.
  static absl::StatusOr<Plan> Create(QuantizeSpec spec);
  static absl::StatusOr<Plan> Create(DequantizeSpec spec);

  Operation operation() const { return operation_; }

  // The resolved spec, in which `group_rows` is never empty. Of a dequantize plan, only the
  // encoding and the dtype say anything.
  const QuantizeSpec& spec() const { return spec_; }
  const Encoding& encoding() const { return spec_.encoding; }

  int64_t rows() const { return rows_; }
  int64_t cols() const { return encoding().shape.back(); }

  // Quantize reads values, then any activation input. Dequantize reads data, then scales.
  std::span<const Part> inputs() const { return inputs_; }
  std::span<const Part> outputs() const { return outputs_; }

  // Zero for a part that is neither an input nor an output.
  int64_t bytes(Part part) const { return bytes_[part]; }
  int64_t input_bytes() const;
  int64_t output_bytes() const;
  int64_t workspace_bytes() const { return workspace().bytes; }

  // Where each group starts in `part`, and last, the part's size.
  std::vector<int64_t> GroupOffsets(Part part) const;

  // Internal from here on: for mxq's own layers, and free to change.

  // Rowwise, compact and unfused: blocks are independent, and groups change no byte.
  bool plain() const;

  const BlockFormat& format() const { return BlockFormatOf(encoding().format); }

  // With `bytes`, these describe a part. Padded scales have no shape but their count.
  ValueType type(Part part) const;
  int value_bits(Part part) const;
  std::vector<int64_t> shape(Part part) const;

  int64_t total_bytes() const { return input_bytes() + output_bytes() + workspace_bytes(); }

  // OK if `actual` is the size of `part`; otherwise INVALID_ARGUMENT with both counts.
  absl::Status CheckBytes(Part part, int64_t actual) const;

  // What one group of `rows` rows takes of `part`.
  int64_t GroupBytes(Part part, int64_t rows) const;

  // For kernels. A plain plan has no groups and no bands.
  std::span<const Group> groups() const { return groups_; }
  int64_t bands() const { return bands_; }
  WorkspaceLayout workspace() const;

  // The same operation on another matrix, which must be no larger than this one.
  Plan ForPiece(std::vector<int64_t> group_rows, int64_t cols) const;

 private:
  static absl::StatusOr<Plan> Create(Operation operation, QuantizeSpec spec);

  Plan(Operation operation, QuantizeSpec spec);
  void ListParts();
  int64_t GroupValues(Part part, int64_t rows) const;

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
