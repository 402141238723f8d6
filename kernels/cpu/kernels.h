// The SIMD kernels, and the two shapes of work that they take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/format/group.h"
#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::cpu {

// The most of a row that is worked on at once. A multiple of every layout's padding, so that the
// last tile of a band covers that too.
inline constexpr int kTileCols = 2048;

// Consecutive blocks of a plain plan, counted through all of its rows.
struct BlockRange {
  int64_t begin;
  int64_t end;

  // Calls `visit(first_value, values, first_block)` on runs of up to kTileCols values, in each of
  // which only the last block may be short.
  template <typename Visit>
  void ForEachRun(const Plan& plan, const Visit& visit) const {
    const int64_t cols = plan.cols() % kBlockSize == 0 ? plan.rows() * plan.cols() : plan.cols();
    const int64_t row_blocks = CeilDiv(cols, kBlockSize);
    int64_t col = begin % row_blocks * kBlockSize;
    int64_t first = begin / row_blocks * cols + col;
    for (int64_t block = begin; block < end;) {
      const auto values =
          static_cast<int>(std::min({cols - col, (end - block) * kBlockSize, int64_t{kTileCols}}));
      visit(first, values, block);
      first += values;
      col = col + values == cols ? 0 : col + values;
      block += CeilDiv(values, kBlockSize);
    }
  }
};

// One band by up to kTileCols columns of any other plan.
struct Tile {
  Group group;
  int64_t band;       // In the tensor.
  int64_t first_row;  // In the group.
  int64_t first_col;
  int rows;  // Zero if the band is all padding.
  int cols;
  int64_t first_value;  // In the tensor.
};

inline constexpr int kTileStrips = kBandRows / kBlockSize;

Statistics Quantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks);
Statistics Quantize(const Plan& plan, const Buffers& buffers, const Tile& tile);
void Dequantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks);
void Dequantize(const Plan& plan, const Buffers& buffers, const Tile& tile);

}  // namespace mxq::cpu
