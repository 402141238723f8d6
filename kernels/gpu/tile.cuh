// How quantizing is shared out in plans that are not plain.
//
// A thread block takes a tile of one band by 128 columns, whose scales in either direction are one
// whole 512-byte tile of the swizzled layout. A warp takes 32 rows by 64 columns of that, and a
// thread 8 by 8, so every block, rowwise or colwise, lies in the registers of four threads.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/band.cuh"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

inline constexpr int kTileCols = kBandRows;
inline constexpr int kLaneRows = kLaneValues;
inline constexpr int kTileThreads = kBandRows * kTileCols / (kLaneRows * kLaneValues);

// A warp is this many threads wide. Threads this far apart share colwise blocks.
inline constexpr int kLanesAcross = kWarpLanes * kLaneRows / kBlockSize;
inline constexpr int kWarpsAcross = kTileCols / (kLanesAcross * kLaneValues);

// Tiles cover the layout's padding too, so that some tile writes every scale byte.
MXQ_HOST_DEVICE constexpr uint32_t TilesPerBand(const Matrix& matrix, const Bands& bands) {
  return CeilDiv(ScaleGrid::Colwise(bands.layout, 0, matrix.cols).lines(), kTileCols);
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

// This thread block's tile, and this thread's rows in it.
struct Tile {
  int band_index;
  int first_col;
  Band band;

  MXQ_DEVICE Tile(const Matrix& matrix, const Bands& bands)
      : band_index(blockIdx.x / TilesPerBand(matrix, bands)),
        first_col(blockIdx.x % TilesPerBand(matrix, bands) * kTileCols),
        band(matrix, bands, band_index) {}

  MXQ_DEVICE int64_t IndexOf(int row) const {
    return band.IndexOf(Lane::first_row(), first_col + Lane::first_col()) + row * band.cols();
  }

  template <typename Item>
  MXQ_DEVICE const Item* Find(const Input& input, int row) const {
    return band.Find<Item>(input, Lane::first_row(), first_col + Lane::first_col()) +
           int64_t{band.cols() + input.row_gap} * row;
  }

  MXQ_DEVICE int ValuesIn(int row) const {
    return band.ValuesFrom(Lane::first_row() + row, first_col + Lane::first_col());
  }
};

// A tile's scales in one direction, gathered in shared memory so that they leave it together.
template <bool kColwise>
class TileScales {
 public:
  // One for each of a thread's rows, or for each of its columns.
  using OfLane = Words<kLaneValues / 4, uint8_t>;

  MXQ_DEVICE void Put(const OfLane& scales) {
    const int line = kColwise ? Lane::first_col() : Lane::first_row();
    const int along = kColwise ? Lane::first_row() : Lane::first_col();
    if (along % kBlockSize == 0) reinterpret_cast<OfLane&>(at_[along / kBlockSize][line]) = scales;
  }

  // Calls `visit(scale, offset)` on this thread's share, with the offset of each in its part.
  template <typename Visit>
  MXQ_DEVICE void ForEach(const Tile& tile, const Visit& visit) const {
    const uint32_t first_line = kColwise ? tile.first_col : tile.band.first_row();
    const uint32_t first_value = kColwise ? tile.band.first_row() : tile.first_col;
    // Neighbouring threads take neighbouring bytes, as far as the layout has them.
    const bool blocks_adjoin = tile.band.Grid<kColwise>().BlockOffset(1) == 1;
#pragma unroll
    for (int turn = 0; turn < kBlocks * kLines / kTileThreads; ++turn) {
      const uint32_t i = turn * kTileThreads + threadIdx.x;
      const uint32_t block = blocks_adjoin ? i % kBlocks : i / kLines;
      const uint32_t line = blocks_adjoin ? i / 4 % 4 * 32 + i / 16 : i % kLines;
      tile.band.VisitScale<kColwise>(first_line + line, first_value / kBlockSize + block,
                                     [&](int64_t offset) { visit(at_[block][line], offset); });
    }
  }

 private:
  static constexpr int kLines = kTileCols;
  static constexpr int kBlocks = kTileCols / kBlockSize;

  alignas(OfLane) uint8_t at_[kBlocks][kLines];
};

}  // namespace mxq::gpu
