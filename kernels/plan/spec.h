// What a caller asks for. A spec is plain data; Plan::Create checks it.
#pragma once

#include <cstdint>
#include <vector>

#include "mxq/kernels/format/block_format.h"

namespace mxq {

// All that is needed to read quantized bytes.
struct Encoding {
  // Row-major. The last dimension gives the columns, and the others fold into rows.
  std::vector<int64_t> shape;
  // The rows of each group, summing to all rows. Empty means one group.
  std::vector<int64_t> group_rows;
  Element element = Element::kE4M3;
  Direction direction = Direction::kRowwise;
  ScaleLayout scale_layout = ScaleLayout::kCompact;
  Format format = Format::kMxfp8;

  bool operator==(const Encoding&) const = default;
};

// Work done on each value before it is quantized, in the same pass.
struct Fusion {
  Activation activation = Activation::kNone;
  // Quantize x * activation'(a), with `a` a second input, instead of activation(x).
  bool backward = false;
  // Also give each group's column sums.
  bool dbias = false;

  bool operator==(const Fusion&) const = default;
};

struct QuantizeSpec {
  Encoding encoding;
  Dtype dtype = Dtype::kBf16;  // Of the input.
  ScaleRule rule = ScaleRule::kRceil;
  Fusion fusion;
  bool report_errors = false;

  bool operator==(const QuantizeSpec&) const = default;
};

struct DequantizeSpec {
  Encoding encoding;           // Its direction picks the parts to read, so it is not kBoth.
  Dtype dtype = Dtype::kBf16;  // Of the output.

  bool operator==(const DequantizeSpec&) const = default;
};

}  // namespace mxq
