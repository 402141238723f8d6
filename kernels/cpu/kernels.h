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

inline constexpr int kCacheLine = 64;

// Memory is fetched this many rows before it is wanted. One row takes less time than a miss does.
inline constexpr int kRowsAhead = 2;

// Up to kTileCols values of a plain plan, of whose blocks only the last may be short.
struct BlockRun {
  int64_t first_input;  // Counting any gaps between the input's rows.
  int64_t first_value;
  int64_t first_block;
  int values;
};

// Consecutive blocks of a plain plan, counted through all of its rows.
struct BlockRange {
  int64_t begin;
  int64_t end;

  template <typename Visit>
  void ForEachRun(const Plan& plan, const Buffers& buffers, const Visit& visit) const {
    const int64_t gap = buffers.RowStride(plan, plan.inputs().front()) - plan.cols();
    const bool is_one_row = gap == 0 && plan.cols() % kBlockSize == 0;
    const int64_t cols = is_one_row ? plan.rows() * plan.cols() : plan.cols();
    const int64_t row_blocks = CeilDiv(cols, kBlockSize);
    int64_t row = begin / row_blocks;
    int64_t col = begin % row_blocks * kBlockSize;
    for (int64_t block = begin; block < end;) {
      const auto values =
          static_cast<int>(std::min({cols - col, (end - block) * kBlockSize, int64_t{kTileCols}}));
      visit(BlockRun{row * (cols + gap) + col, row * cols + col, block, values});
      block += CeilDiv(values, kBlockSize);
      col += values;
      if (col < cols) continue;
      col = 0;
      ++row;
    }
  }
};

// One band of any other plan, by up to kTileCols columns, or by all if a block is a whole row.
struct Tile {
  Group group;
  int group_index;
  int64_t band;       // In the tensor.
  int64_t first_row;  // In the group.
  int64_t first_col;
  int rows;  // Zero if the band is all padding.
  int cols;

  int64_t RowInTensor(int row) const { return group.first_row + first_row + row; }

  // Where one of its rows starts, in a tensor whose rows are `stride` values apart.
  int64_t IndexOf(int row, int64_t stride) const { return RowInTensor(row) * stride + first_col; }

  // The whole of one of its rows, from the tensor's first column.
  template <typename Value>
  const Value* InputRow(const Plan& plan, const Buffers& buffers, Part part, int row) const {
    return static_cast<const Value*>(buffers.inputs[part]) +
           RowInTensor(row) * buffers.RowStride(plan, part);
  }

  // The row to fetch while working on `row`.
  int Ahead(int row, int distance = kRowsAhead) const { return std::min(row + distance, rows - 1); }
};

// The lines of `b` in a task of a matmul.
inline constexpr int kTileLines = 192;

inline constexpr int kTileStrips = kBandRows / kBlockSize;

// MXFP8.
Statistics Quantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks);
Statistics Quantize(const Plan& plan, const Buffers& buffers, const Tile& tile);
void Dequantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks);
void Dequantize(const Plan& plan, const Buffers& buffers, const Tile& tile);

// The other formats. `tensor_scale` is that of the tile's group, where there is one.
float FindLargest(const Plan& plan, const Buffers& buffers, const Tile& tile);
Statistics QuantizeFp4(const Plan& plan, const Buffers& buffers, const Tile& tile,
                       float tensor_scale);
Statistics QuantizeFloatScaled(const Plan& plan, const Buffers& buffers, const Tile& tile);
void DequantizeByFactors(const Plan& plan, const Buffers& buffers, const Tile& tile,
                         float tensor_scale);

// `tile` counts along each band of the product in turn.
void Multiply(const Product& product, Element a_element, Element b_element, int64_t tile);

}  // namespace mxq::cpu
