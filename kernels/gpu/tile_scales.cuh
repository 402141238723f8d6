// A tile's scales, gathered in shared memory so that they leave it together.
//
// They leave a square of 128 by 128 values at a time, padding included, whose scales in either
// direction are 512 adjoining bytes of the swizzled layout. A thread takes one line's four.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

class TileScales {
 public:
  MXQ_DEVICE void PutOfRow(const Tile& tile, const Lane& lane, int step, uint32_t scale) {
    const uint32_t row_blocks = static_cast<uint32_t>(tile.shape.cols()) / kBlockSize;
    uint8_t* first = of_rows_ + lane.row() * row_blocks + lane.col() / kBlockSize;
    if (lane.col() % kBlockSize == 0) first[lane.Pitch(row_blocks) * step] = scale;
  }

  MXQ_DEVICE void PutOfColumns(const Tile& tile, const Lane& lane, const Codes& scales) {
    if (lane.row() % kBlockSize != 0) return;
    reinterpret_cast<Codes&>(of_strips_[lane.row() / kBlockSize * tile.shape.cols() + lane.col()]) =
        scales;
  }

  // After a barrier. Half of the threads take each direction.
  MXQ_DEVICE void Store(const Tile& tile, const QuantizeArguments& arguments) const {
    static_assert(kTileThreads == 2 * kBandRows);
    // With the layout as a constant, the commonest needs next to no arithmetic.
    const auto store = [&](ScaleLayout layout) {
      Tile known = tile;
      known.band.layout = layout;
      if (threadIdx.x < kBandRows) {
        StoreSquares<false>(known, arguments.rowwise);
      } else {
        StoreSquares<true>(known, arguments.colwise);
      }
    };
    tile.band.layout == ScaleLayout::kSwizzled ? store(ScaleLayout::kSwizzled)
                                               : store(tile.band.layout);
  }

 private:
  using Quad = Words<1, uint8_t>;
  static constexpr int kQuadBlocks = Quad::kItems;

  template <bool kColwise>
  MXQ_DEVICE void StoreSquares(const Tile& tile, const QuantizedParts& out) const {
    if (out.scales == nullptr) return;
    const Band& band = tile.band;
    const ScaleGrid grid = band.Grid<kColwise>();
    const uint32_t thread = threadIdx.x % kBandRows;
    const int line =
        band.layout == ScaleLayout::kSwizzled ? thread % 4 * kBlockSize + thread / 4 : thread;
    const int64_t block_stride = grid.BlockOffset(1);
    uint8_t* const scales = out.scales + band.ScalesOffset<kColwise>();
    const int padded_cols = static_cast<int>(band.Grid<true>().lines()) - tile.first_col;

#pragma unroll 1
    for (int col = 0; col < min(tile.shape.cols(), padded_cols); col += kBandRows) {
      const int in_group = (kColwise ? tile.first_col + col : band.first_row) + line;
      const uint32_t block =
          static_cast<uint32_t>(kColwise ? band.first_row : tile.first_col + col) / kBlockSize;
      const Quad quad = {{kColwise ? OfColumn(tile, col + line) : OfRow(tile, line, col)}};
      CountNonfinite(quad, out.statistics);
      uint8_t* const to = scales + grid.Offset(in_group, block);
      int count = kQuadBlocks;
      if (band.layout == ScaleLayout::kCompact) {
        count = in_group < grid.lines() ? static_cast<int>(grid.blocks() - block) : 0;
      }
      if (block_stride == 1) {
        quad.Store<false>(to, count);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kQuadBlocks; ++i) {
        if (i < count) to[i * block_stride] = quad.item(i);
      }
    }
  }

  // These two give zeros past the tensor's edges.
  MXQ_DEVICE uint32_t OfRow(const Tile& tile, int row, int col) const {
    const int cols = tile.cols() - col;
    if (row >= tile.band.rows() || cols <= 0) return 0;
    const uint32_t word = reinterpret_cast<const uint32_t*>(
        of_rows_)[static_cast<uint32_t>(row * tile.shape.cols() + col) / kBandRows];
    return cols >= kBandRows ? word : word & ~0U >> (kBandRows - cols) / kBlockSize * 8;
  }

  MXQ_DEVICE uint32_t OfColumn(const Tile& tile, int col) const {
    const int rows = col < tile.cols() ? tile.band.rows() : 0;
    uint32_t word = 0;
#pragma unroll
    for (int strip = 0; strip < kQuadBlocks; ++strip) {
      if (strip * kBlockSize < rows)
        word |= uint32_t{of_strips_[strip * tile.shape.cols() + col]} << 8 * strip;
    }
    return word;
  }

  static MXQ_DEVICE void CountNonfinite(const Quad& quad, DirectionStatistics* statistics) {
    constexpr uint32_t kEachByte = 0x01010101;
    const uint32_t word = quad.word[0];
    const uint32_t marks = ((word & 0x7F * kEachByte) + kEachByte) & word & 0x80 * kEachByte;
    if (marks != 0 && statistics != nullptr) AtomicAdd(statistics->nonfinite_blocks, __popc(marks));
  }

  alignas(Codes) uint8_t of_strips_[kTileValues / kLaneRows];
  alignas(Quad) uint8_t of_rows_[kTileValues / kBlockSize];
};

}  // namespace mxq::gpu
