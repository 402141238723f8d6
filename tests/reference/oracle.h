// The format, one value at a time. It takes specs, not Plans, and has its own sizes and layouts.
// It knows no device groups and no transposed data; see harness/plain_form.h.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/spec.h"
#include "mxq/tests/reference/block_coder.h"

namespace mxq::reference {

using Parts = PerPart<Bytes>;

struct Sum {
  void Add(double term) {
    value += term;
    magnitudes += std::abs(term);
  }

  double value = 0;
  double magnitudes = 0;
};

struct Quantized {
  Parts parts;  // Without the sums, whose last bits are each back end's own.
  Statistics statistics;
  std::vector<Sum> dbias;
  std::vector<Sum> weights_gradient;
};

Quantized Quantize(const QuantizeSpec& spec, const Parts& inputs);
Bytes Dequantize(const DequantizeSpec& spec, const Parts& inputs);

// Never empty: an ungrouped tensor is one group.
std::vector<int64_t> GroupRows(const Encoding& encoding);

// The values of one block: `count` of them, in runs of `width` that start `stride` apart.
struct Block {
  int64_t first;
  int64_t count;
  int64_t width;
  int64_t stride;
  size_t group;

  int64_t operator[](int64_t i) const { return first + i / width * stride + i % width; }
};

// The block of each scale of a part, in order. Padding has a count of 0.
std::vector<Block> BlocksOf(const Encoding& encoding, Direction direction);

// A data part, with a byte for each code.
Bytes Unpacked(const Encoding& encoding, const Bytes& data);

inline Part DataOf(Direction direction) {
  return direction == Direction::kRowwise ? Part::kRowwiseData : Part::kColwiseData;
}

inline Part ScalesOf(Direction direction) {
  return direction == Direction::kRowwise ? Part::kRowwiseScales : Part::kColwiseScales;
}

inline std::vector<Direction> DirectionsOf(Direction direction) {
  if (direction == Direction::kBoth) return {Direction::kRowwise, Direction::kColwise};
  return {direction};
}

}  // namespace mxq::reference
