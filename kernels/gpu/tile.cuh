// How plans that are not plain are shared out.
//
// A thread block takes a tile of one band by 128 columns, whose scales in either direction are one
// whole 512-byte tile of the swizzled layout. A warp takes 32 rows by 64 columns of that, and a
// thread 8 by 8, so every block, rowwise or colwise, lies in the registers of four threads.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale_layout.h"
#include "mxq/kernels/gpu/codec.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {

inline constexpr int kTileSize = kBandRows;
inline constexpr int kTileBlocks = kTileSize / kBlockSize;  // Along either side.
inline constexpr int kLaneRows = 8;
inline constexpr int kTileThreads = kTileSize * kTileSize / (kLaneRows * kLaneValues);

// A warp is this many threads wide. Threads this far apart share colwise blocks.
inline constexpr int kLanesAcross = 8;
inline constexpr int kWarpsAcross = kTileSize / (kLanesAcross * kLaneValues);

// Tiles cover the layout's padding too, so that some tile writes every scale byte.
MXQ_HOST_DEVICE constexpr uint32_t TilesPerBand(const Matrix& matrix, const Bands& bands) {
  return CeilDiv(ScaleGrid::Colwise(bands.layout, 0, matrix.cols).lines(), kTileSize);
}

inline int64_t TileCount(const Matrix& matrix, const Bands& bands) {
  return bands.count * TilesPerBand(matrix, bands);
}

// This thread's place in its tile.
struct Lane {
  static MXQ_DEVICE int first_row() {
    const uint32_t warp = threadIdx.x / kWarpLanes;
    return warp / kWarpsAcross * kBlockSize + threadIdx.x % kWarpLanes / kLanesAcross * kLaneRows;
  }
  static MXQ_DEVICE int first_col() {
    const uint32_t warp = threadIdx.x / kWarpLanes;
    return (warp % kWarpsAcross * kLanesAcross + threadIdx.x % kLanesAcross) * kLaneValues;
  }
};

// A tile's scales in one direction, by block and line, on their way to or from their layout.
struct TileScales {
  alignas(kLaneValues) uint8_t at[kTileBlocks][kTileSize];

  // This thread's eight: one for each of its rows, or for each of its columns.
  MXQ_DEVICE Codes& OfRows() { return Eight(Lane::first_col() / kBlockSize, Lane::first_row()); }
  MXQ_DEVICE Codes& OfColumns() { return Eight(Lane::first_row() / kBlockSize, Lane::first_col()); }

 private:
  MXQ_DEVICE Codes& Eight(int block, int line) { return reinterpret_cast<Codes&>(at[block][line]); }
};

// This thread block's tile, and this thread's values in it.
class Tile {
 public:
  MXQ_DEVICE Tile(const Matrix& matrix, const Bands& bands)
      : layout_(bands.layout), cols_(matrix.cols) {
    const uint32_t across = TilesPerBand(matrix, bands);
    band_ = blockIdx.x / across;
    first_col_ = blockIdx.x % across * kTileSize;
    group_ = bands.group_of_band != nullptr ? bands.group_of_band[band_]
                                            : Group{.rows = static_cast<int32_t>(matrix.rows)};
    first_row_ = (band_ - group_.first_band) * kBandRows;
  }

  MXQ_DEVICE int64_t band() const { return band_; }
  MXQ_DEVICE int first_col() const { return first_col_; }

  // Where this thread's `row`th row starts in the tensor.
  MXQ_DEVICE int64_t IndexOf(int row) const {
    const int64_t first_row = group_.first_row + first_row_ + Lane::first_row();
    return first_row * cols_ + (first_col_ + Lane::first_col()) + row * cols_;
  }

  // The values from there to the end of the tensor's row; 0 or less past an edge.
  MXQ_DEVICE int ValuesIn(int row) const {
    return row < group_.rows - first_row_ - Lane::first_row()
               ? cols_ - first_col_ - Lane::first_col()
               : 0;
  }

  // Calls `visit(scale, offset)` on this thread's share of `scales`, padding included, with the
  // offset of each in its part.
  template <bool kColwise, typename Visit>
  MXQ_DEVICE void ForEachScale(TileScales& scales, const Visit& visit) const {
    const ScaleGrid grid = kColwise ? ScaleGrid::Colwise(layout_, group_.rows, cols_)
                                    : ScaleGrid::Rowwise(layout_, group_.rows, cols_);
    const int64_t base = kColwise ? group_.ColwiseScalesOffset(layout_, cols_)
                                  : group_.RowwiseScalesOffset(layout_, cols_);
    const uint32_t first_line = kColwise ? first_col_ : first_row_;
    const uint32_t first_block =
        static_cast<uint32_t>(kColwise ? first_row_ : first_col_) / kBlockSize;
    // Neighbouring threads take neighbouring bytes, as far as the layout has them.
    const bool blocks_adjoin = grid.BlockOffset(1) == 1;
#pragma unroll
    for (int turn = 0; turn < kTileBlocks * kTileSize / kTileThreads; ++turn) {
      const uint32_t i = turn * kTileThreads + threadIdx.x;
      const uint32_t block = blocks_adjoin ? i % 4 : i / kTileSize;
      const uint32_t line = blocks_adjoin ? i / 4 % 4 * 32 + i / 16 : i % kTileSize;
      if (first_line + line < grid.lines() && first_block + block < grid.blocks()) {
        visit(scales.at[block][line], base + grid.Offset(first_line + line, first_block + block));
      }
    }
  }

 private:
  ScaleLayout layout_;
  int cols_;
  int band_;
  int first_col_;
  int first_row_;  // In the group.
  Group group_;
};

}  // namespace mxq::gpu
