// Where each scale of one group stands.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/types.h"

namespace mxq {

// A layout pads a group to a multiple of this many lines, and each line to a 32nd as many blocks.
MXQ_HOST_DEVICE constexpr int PaddingOf(ScaleLayout layout) {
  if (layout == ScaleLayout::kCompact) return 1;
  return layout == ScaleLayout::kSwizzled ? 128 : 256;
}

// The scales of one group in one direction. A scale is named by its line `o` (a row if rowwise, a
// column if colwise) and by its block `k` along that line. In every layout its position is a term
// in `o` plus a term in `k`, so a loop over one can hoist the other.
class ScaleGrid {
 public:
  MXQ_HOST_DEVICE static constexpr ScaleGrid Rowwise(ScaleLayout layout, int64_t rows, int64_t cols,
                                                     BlockShape block = {1, kBlockSize}) {
    return {layout, /*colwise=*/false, rows, cols, block};
  }
  MXQ_HOST_DEVICE static constexpr ScaleGrid Colwise(ScaleLayout layout, int64_t rows, int64_t cols,
                                                     BlockShape block = {1, kBlockSize}) {
    return {layout, /*colwise=*/true, cols, rows, block};
  }

  // These three count padding.
  MXQ_HOST_DEVICE constexpr int64_t lines() const { return lines_; }
  MXQ_HOST_DEVICE constexpr int64_t blocks() const { return blocks_; }
  MXQ_HOST_DEVICE constexpr int64_t count() const { return lines_ * blocks_; }

  // A padded layout is a sequence of stripes, each with all the blocks of this many lines.
  MXQ_HOST_DEVICE constexpr int stripe_lines() const {
    return layout_ == ScaleLayout::kSwizzled ? 128 : 32;
  }

  MXQ_HOST_DEVICE constexpr int64_t LineOffset(uint32_t o) const {
    if (layout_ == ScaleLayout::kCompact) return colwise_ ? o : o * blocks_;
    if (layout_ == ScaleLayout::kSwizzled) {
      return (o / 128 * 128) * blocks_ + (o % 32 * 16 + o % 128 / 32 * 4);
    }
    return (o / 32 * 32) * blocks_ + (o % 16 * 4 + o / 16 % 2);
  }

  MXQ_HOST_DEVICE constexpr int64_t BlockOffset(uint32_t k) const {
    if (layout_ == ScaleLayout::kCompact) return colwise_ ? k * lines_ : k;
    if (layout_ == ScaleLayout::kSwizzled) return int64_t{k / 4} * 512 + k % 4;
    return int64_t{k / 8} * 256 + (k % 4 * 64 + k / 4 % 2 * 2);
  }

  MXQ_HOST_DEVICE constexpr int64_t Offset(uint32_t o, uint32_t k) const {
    return LineOffset(o) + BlockOffset(k);
  }

 private:
  MXQ_HOST_DEVICE constexpr ScaleGrid(ScaleLayout layout, bool colwise, int64_t lines,
                                      int64_t line_length, BlockShape block)
      : layout_(layout),
        colwise_(colwise),
        lines_(CeilDiv(Pad(lines, PaddingOf(layout) - 1), block.rows)),
        blocks_(Pad(CeilDiv(line_length, block.cols), (PaddingOf(layout) - 1U) / kBlockSize)) {}

  // A mask, because a GPU has no instruction to divide by a variable.
  MXQ_HOST_DEVICE static constexpr int64_t Pad(int64_t n, int64_t mask) {
    return (n + mask) & ~mask;
  }

  ScaleLayout layout_;
  bool colwise_;
  int64_t lines_;
  int64_t blocks_;
};

}  // namespace mxq
