// What a caller asks for. A spec is plain data; Plan::Create checks it.
#pragma once

#include <cstdint>
#include <vector>

#include "mxq/kernels/format/block_format.h"

namespace mxq {

// Groups that only the device knows, from the input Part::kGroups. Outputs are sized for the worst
// case, and are zero past the last group.
struct DeviceGroups {
  int64_t count = 0;      // Zero if there are none such.
  bool are_ends = false;  // The input has the row at which each ends, and not its number of rows.
  IndexType type = IndexType::kI32;

  bool operator==(const DeviceGroups&) const = default;
};

// All that is needed to read quantized bytes.
struct Encoding {
  // Row-major. The last dimension gives the columns, and the others fold into rows.
  std::vector<int64_t> shape;
  // The rows of each group, summing to all rows. Empty means one group.
  std::vector<int64_t> group_rows;
  Element element = Element::kE4M3;  // Only MXFP8 has a choice.
  Direction direction = Direction::kRowwise;
  ScaleLayout scale_layout = ScaleLayout::kCompact;
  Format format = Format::kMxfp8;
  bool transpose_colwise = false;  // Colwise data is one [columns, rows] matrix.
  DeviceGroups device_groups;      // In place of `group_rows`.

  bool operator==(const Encoding&) const = default;
};

// Work done on each value before it is quantized, in the same pass. The encoding's shape is that of
// the result: a gated activation reads twice as many columns, and its backward half as many.
struct Fusion {
  Activation activation = Activation::kNone;
  // Quantize x * activation'(a), with `a` a second input, instead of activation(x).
  bool backward = false;
  // Also give each group's column sums.
  bool dbias = false;
  // Multiply each row by a weight of its own, and going backward, also give the weights' gradient.
  bool row_weights = false;

  bool operator==(const Fusion&) const = default;
};

// Where NVFP4's scale for each group comes from.
enum class TensorScales : uint8_t {
  kFound,   // From the group's largest magnitude. They are the output Part::kTensorScales.
  kGiven,   // They are that input.
  kMaxima,  // Nothing is quantized, and the only output is Part::kMaxima.
};

struct QuantizeSpec {
  Encoding encoding;
  Dtype dtype = Dtype::kBf16;  // Of the input.
  ScaleRule rule = ScaleRule::kOfFormat;
  Fusion fusion;
  bool report_errors = false;
  ScaleBlock block = ScaleBlock::k1x32;  // Only MXFP8 has a choice.
  TensorScales tensor_scales = TensorScales::kFound;
  bool column_weights = false;  // The search of an FP4 format goes by the input of that name.

  bool operator==(const QuantizeSpec&) const = default;
};

struct DequantizeSpec {
  Encoding encoding;           // Its direction picks the parts to read, so it is not kBoth.
  Dtype dtype = Dtype::kBf16;  // Of the output.

  bool operator==(const DequantizeSpec&) const = default;
};

}  // namespace mxq
