// How quantizing is shared out in plans that are not plain.
//
// A thread block takes a tile (work.h), and a thread 8 rows by 8 columns of that. A warp has all of
// a strip's rows, which are up to 32, so every block lies in the registers of at most four threads.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/band.cuh"
#include "mxq/kernels/gpu/values.cuh"

#ifndef X_GRAIN
#define X_GRAIN 2
#endif

namespace mxq::gpu {

inline constexpr int kTileValues = kBandRows * kBandRows;
inline constexpr int kTileThreads = kTileValues / (kLaneRows * kLaneValues);

struct Tile {
  // This thread block's. It has no group if it is past the last.
  static MXQ_DEVICE Tile Find(const Matrix& matrix, const Work& work) {
    const auto [group, index] = Unit::Find(work.table, matrix.rows, blockIdx.x);
    const uint32_t across = work.cut.across;
    int band = min(static_cast<int>(index / across), group.rows / kBandRows);
    int place = index - band * across;
    TileShape shape = TileShape::For(group.rows - band * kBandRows);
    if (place >= shape.Across(across)) {  // Then it is in a band of padding.
      place -= shape.Across(across);
      shape = TileShape::For(0);
      ++band;
    }
    return {{group, band * kBandRows, static_cast<int>(matrix.cols), work.cut.layout},
            shape,
            place * shape.cols()};
  }

  // Those that the tensor has from its first on.
  MXQ_DEVICE int cols() const { return band.cols - first_col; }

  Band band;
  TileShape shape;
  int first_col;
};

// This thread's place in its tile.
class Lane {
 public:
  // The threads that share columns take turns at a strip's rows, so that a short strip takes them
  // fewer steps. With `keeps_runs`, each has consecutive rows instead.
  MXQ_DEVICE Lane(const Tile& tile, bool keeps_runs) {
    const int lane_bits = min(tile.shape.height, 2);  // Of the threads down a warp.
    const int warp_bits = tile.shape.height - lane_bits;
    const uint32_t warp = threadIdx.x / kWarpLanes;
    const uint32_t lane = threadIdx.x % kWarpLanes;
    const int warps_across = kTileThreads / kWarpLanes >> warp_bits;
    const int strip = warp >> (3 - warp_bits);
    const int turn = lane >> (5 - lane_bits);
    lanes_across_ = kWarpLanes >> lane_bits;
    const int warp_col = (warp & (warps_across - 1)) * lanes_across_ * kLaneValues;

    step_bits_ = keeps_runs ? 0 : lane_bits;
    down_ = (strip << lane_bits) + turn;
    row_ = strip * kBlockSize + (keeps_runs ? turn * kLaneRows : turn);
    col_ = warp_col + (lane & (lanes_across_ - 1)) * kLaneValues;
    tensor_row_ = tile.band.RowInTensor(row_);
    tensor_col_ = tile.first_col + col_;
    cols_ = tile.cols() - col_;
    const auto steps_from = [&](int row, int col) {
      return col < tile.cols() ? (tile.band.rows() - row + (1 << step_bits_) - 1) >> step_bits_ : 0;
    };
    rows_ = steps_from(row_, col_);
    warp_steps_ = steps_from(strip * kBlockSize, warp_col);
  }

  // In the tile.
  MXQ_DEVICE int row(int step) const { return row_ + (step << step_bits_); }
  MXQ_DEVICE int col() const { return col_; }
  MXQ_DEVICE int down() const { return down_; }  // The threads above this one.

  MXQ_DEVICE int tensor_row(int step) const { return tensor_row_ + (step << step_bits_); }
  MXQ_DEVICE int tensor_col() const { return tensor_col_; }

  // What the tensor has from its first on, which may be more than its share, or less than none.
  MXQ_DEVICE int rows() const { return rows_; }
  MXQ_DEVICE int cols() const { return cols_; }
  MXQ_DEVICE int ValuesIn(int step) const { return step < rows_ ? cols_ : 0; }

  // Threads this far apart share colwise blocks.
  MXQ_DEVICE int lanes_across() const { return lanes_across_; }

  MXQ_DEVICE bool warp_is_idle() const { return warp_steps_ <= 0; }

  // Calls `visit(step)` on the whole warp, for each step in which it has a row, and perhaps more.
  template <typename Visit>
  MXQ_DEVICE void ForEachStep(const Visit& visit) const {
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step) {
      if (step > 0 && step % X_GRAIN == 0 && step >= warp_steps_) break;
      visit(step);
    }
  }

 private:
  int lanes_across_;
  int step_bits_;
  int down_;
  int row_;
  int col_;
  int tensor_row_;
  int tensor_col_;
  int rows_;
  int cols_;
  int warp_steps_;
};

}  // namespace mxq::gpu
