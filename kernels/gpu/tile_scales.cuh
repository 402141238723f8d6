// A tile's scales, gathered in shared memory so that they leave it together.
//
// They leave a square of 128 by 128 values at a time, padding included, whose scales in either
// direction are 512 adjoining bytes of the swizzled layout.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

class TileScales {
 public:
  MXQ_DEVICE void PutOfRow(const Tile& tile, const Lane& lane, int step, uint8_t scale) {
    const uint32_t row_blocks = static_cast<uint32_t>(tile.shape.cols()) / kBlockSize;
    uint8_t* first = of_rows_ + lane.row() * row_blocks + lane.col() / kBlockSize;
    if (lane.col() % kBlockSize == 0) first[lane.Pitch(row_blocks) * step] = scale;
  }

  MXQ_DEVICE void PutOfColumns(const Tile& tile, const Lane& lane, const Codes& scales) {
    if (lane.row() % kBlockSize != 0) return;
    reinterpret_cast<Codes&>(of_strips_[lane.row() / kBlockSize * tile.shape.cols() + lane.col()]) =
        scales;
  }

  // After a barrier.
  MXQ_DEVICE void Store(const Tile& tile, const QuantizeArguments& arguments) const {
    // Warps take the two directions in turn.
    const uint32_t warp = WarpIndex();
    const QuantizedParts out = warp % 2 == 0 ? arguments.rowwise : arguments.colwise;
    if (out.scales == nullptr) return;
    if (tile.band.layout == ScaleLayout::kSwizzled) {
      warp % 2 == 0 ? StoreSwizzled<false>(tile, out, warp / 2)
                    : StoreSwizzled<true>(tile, out, warp / 2);
    } else {
      warp % 2 == 0 ? StoreAnyLayout<false>(tile, out, warp / 2)
                    : StoreAnyLayout<true>(tile, out, warp / 2);
    }
  }

 private:
  using Quad = Words<1, uint8_t>;  // A line's scales in a square.
  static constexpr int kQuadBlocks = Quad::kItems;
  static constexpr int kWarpsEachWay = kTileThreads / kWarpLanes / 2;

  // A warp takes a square, and a thread the 16 adjoining bytes of every 32nd line.
  template <bool kColwise>
  MXQ_DEVICE void StoreSwizzled(const Tile& tile, const QuantizedParts& out,
                                int first_square) const {
    using Run = Words<4, uint8_t>;
    if (first_square >= tile.squares) return;
    Band band = tile.band;
    band.layout = ScaleLayout::kSwizzled;  // Tells the compiler.
    const ScaleGrid grid = band.Grid<kColwise>();
    const uint32_t lane = threadIdx.x % kWarpLanes;
    const auto offset_of = [&](uint32_t row, uint32_t col) {
      return kColwise ? grid.Offset(col, row / kBlockSize) : grid.Offset(row, col / kBlockSize);
    };
    uint8_t* const first = out.scales + band.ScalesOffset<kColwise>() +
                           offset_of(band.first_row, tile.first_col) + lane * sizeof(Run);
    const uint32_t square_stride = offset_of(0, kBandRows);
#pragma unroll 1
    for (int square = first_square; square < tile.squares; square += kWarpsEachWay) {
      Run run = {};
      const int col = square * kBandRows;
#pragma unroll
      for (int strip = 0; strip < kQuadBlocks; ++strip) {
        if (strip * kBlockSize >= band.rows()) break;
        if (!kColwise) run.word[strip] = OfRow(tile, strip * kBlockSize + lane, col);
#pragma unroll
        for (int i = 0; i < kQuadBlocks && kColwise; ++i) {
          run.word[i] |= OfStrip(tile, strip, col + i * kBlockSize + lane) << 8 * strip;
        }
      }
      CountNonfinite(run, out.statistics);
      run.Store<false>(first + uint64_t{square_stride} * square, Run::kItems);
    }
  }

  // The warps take a square together, and a thread one line.
  template <bool kColwise>
  MXQ_DEVICE void StoreAnyLayout(const Tile& tile, const QuantizedParts& out, int warp) const {
    const Band& band = tile.band;
    const ScaleGrid grid = band.Grid<kColwise>();
    const int line = warp * kWarpLanes + threadIdx.x % kWarpLanes;
    const int64_t block_stride = grid.BlockOffset(1);
    uint8_t* const scales = out.scales + band.ScalesOffset<kColwise>();
#pragma unroll 1
    for (int col = 0; col < tile.squares * kBandRows; col += kBandRows) {
      const int in_group = (kColwise ? tile.first_col + col : band.first_row) + line;
      const uint32_t block =
          static_cast<uint32_t>(kColwise ? band.first_row : tile.first_col + col) / kBlockSize;
      if (in_group >= grid.lines()) return;
      Quad quad = {{kColwise ? 0 : OfRow(tile, line, col)}};
#pragma unroll
      for (int strip = 0; strip < kQuadBlocks && kColwise; ++strip) {
        if (strip * kBlockSize < band.rows())
          quad.word[0] |= OfStrip(tile, strip, col + line) << 8 * strip;
      }
      CountNonfinite(quad, out.statistics);
      uint8_t* const to = scales + grid.Offset(in_group, block);
      const int count = static_cast<int>(grid.blocks() - block);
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
    const int cols = tile.cols - col;
    if (row >= tile.band.rows() || cols <= 0) return 0;
    const uint32_t word = reinterpret_cast<const uint32_t*>(
        of_rows_)[static_cast<uint32_t>(row * tile.shape.cols() + col) / kBandRows];
    return cols >= kBandRows ? word : word & ~0U >> (kBandRows - cols) / kBlockSize * 8;
  }

  MXQ_DEVICE uint32_t OfStrip(const Tile& tile, int strip, int col) const {
    return col < tile.cols ? of_strips_[strip * tile.shape.cols() + col] : 0;
  }

  template <int kWords>
  static MXQ_DEVICE void CountNonfinite(const Words<kWords, uint8_t>& scales,
                                        DirectionStatistics* statistics) {
    constexpr uint32_t kEachByte = 0x01010101;
    uint32_t marks = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      marks |=
          (((scales.word[i] & 0x7F * kEachByte) + kEachByte) & scales.word[i] & 0x80 * kEachByte) >>
          i;
    }
    if (marks != 0 && statistics != nullptr) AtomicAdd(statistics->nonfinite_blocks, __popc(marks));
  }

  alignas(Codes) uint8_t of_strips_[kTileValues / kLaneRows];
  alignas(Quad) uint8_t of_rows_[kTileValues / kBlockSize];
};

}  // namespace mxq::gpu
