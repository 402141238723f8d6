// How quantizing is shared out in plans that are not plain.
//
// A thread block takes a tile (work.h), and a thread 8 rows by 8 columns of that. A warp has all of
// a strip's rows, which are up to 32, so every block lies in the registers of at most four threads.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/band.cuh"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

inline constexpr int kTileValues = kBandRows * kBandRows;
inline constexpr int kTileThreads = kTileValues / (kLaneRows * kLaneValues);

struct Tile {
  // This thread block's.
  static MXQ_DEVICE Tile Find(const Matrix& matrix, const Work& work) {
    const auto [group, index, group_index] = Unit::Find(work.table, matrix.rows, blockIdx.x);
    const uint32_t across = work.cut.across;
    uint32_t band = index / across;
    uint32_t place = index - band * across;
    TileShape shape = {TileShape::kTallest};
    if (const uint32_t whole = static_cast<uint32_t>(group.rows) / kBandRows; band >= whole) {
      band = whole;
      place = index - band * across;
      shape = TileShape::For(group.rows - band * kBandRows);
      if (const uint32_t tiles = shape.Across(across); place >= tiles) {  // A band of padding.
        place -= tiles;
        shape = TileShape::For(0);
        ++band;
      }
    }
    const int cols = static_cast<int>(matrix.cols);
    const int first_col = place * shape.cols();
    const int squares =
        min(shape.cols() / kBandRows, static_cast<int>(across) - first_col / kBandRows);
    return {{group, static_cast<int>(band * kBandRows), cols, work.cut.layout},
            shape,
            first_col,
            min(squares * kBandRows, cols - first_col),
            squares};
  }

  Band band;
  TileShape shape;
  int first_col;
  int cols;     // Of the tensor's. It is 0 or less if the tile is all padding.
  int squares;  // Of 128 columns, padding included.
};

// This thread's place in its tile.
class Lane {
 public:
  // The threads that share columns take turns at a strip's rows, so that a short strip takes them
  // fewer steps. With `keeps_runs`, each has consecutive rows instead.
  MXQ_DEVICE Lane(const Tile& tile, bool keeps_runs) {
    constexpr int kWarpBits = 3;
    constexpr int kLaneBits = 5;
    const int lanes_down_bits = min(tile.shape.height, 2);
    const int lanes_across_bits = kLaneBits - lanes_down_bits;
    const int warps_across_bits = kWarpBits - (tile.shape.height - lanes_down_bits);
    const uint32_t warp = WarpIndex();
    const uint32_t lane = threadIdx.x % kWarpLanes;
    const uint32_t strip = warp >> warps_across_bits;
    const uint32_t turn = lane >> lanes_across_bits;
    const uint32_t warp_col = (warp - (strip << warps_across_bits)) * kLaneValues
                              << lanes_across_bits;

    lanes_across_ = 1 << lanes_across_bits;
    step_bits_ = keeps_runs ? 0 : lanes_down_bits;
    down_ = (strip << lanes_down_bits) + turn;
    row_ = strip * kBlockSize + (keeps_runs ? turn * kLaneRows : turn);
    col_ = warp_col + (lane - (turn << lanes_across_bits)) * kLaneValues;
    tensor_row_ = tile.band.RowInTensor(row_);
    tensor_col_ = tile.first_col + col_;
    cols_ = tile.cols - col_;
    const auto steps_from = [&](int row, int col) {
      const int steps = ((tile.band.rows() - row - 1) >> step_bits_) + 1;
      return col < tile.cols ? steps : 0;
    };
    rows_ = steps_from(row_, col_);
    warp_steps_ = steps_from(strip * kBlockSize, warp_col);
  }

  // Of its first value, in the tile and in the tensor.
  MXQ_DEVICE uint32_t row() const { return row_; }
  MXQ_DEVICE uint32_t col() const { return col_; }
  MXQ_DEVICE uint32_t tensor_row() const { return tensor_row_; }
  MXQ_DEVICE uint32_t tensor_col() const { return tensor_col_; }

  MXQ_DEVICE void MoveRight(int cols) { tensor_col_ += cols; }

  MXQ_DEVICE uint32_t down() const { return down_; }  // The threads above this one.

  // The items from one of its rows to the next, where adjoining rows are `stride` apart.
  MXQ_DEVICE uint32_t Pitch(uint32_t stride) const { return stride << step_bits_; }

  // Its row of `step` in a matrix of the tensor's rows, from `col` on.
  template <typename Item>
  MXQ_DEVICE Item* Find(Item* matrix, uint32_t stride, int step, uint32_t col) const {
    return matrix + (uint64_t{tensor_row_} * stride + col) + uint64_t{Pitch(stride)} * step;
  }

  // What the tensor has from its first on, which may be more than its share, or less than none.
  MXQ_DEVICE int rows() const { return rows_; }
  MXQ_DEVICE int cols() const { return cols_; }

  // For Words::Load and Store.
  template <bool kAligned>
  MXQ_DEVICE int ValuesIn(int step) const {
    return step < rows_ ? (kAligned ? kLaneValues : cols_) : 0;
  }

  // Threads this far apart share colwise blocks.
  MXQ_DEVICE int lanes_across() const { return lanes_across_; }

  MXQ_DEVICE bool warp_is_idle() const { return warp_steps_ <= 0; }

  // Calls `visit(step)` on the whole warp, for each step in which it has a row, and perhaps more.
  template <typename Visit>
  MXQ_DEVICE void ForEachStep(const Visit& visit) const {
#pragma unroll
    for (int step = 0; step < kLaneRows; ++step) {
      if (step > 0 && step % 2 == 0 && step >= warp_steps_) break;
      visit(step);
    }
  }

 private:
  int lanes_across_;
  int step_bits_;
  uint32_t down_;
  uint32_t row_;
  uint32_t col_;
  uint32_t tensor_row_;
  uint32_t tensor_col_;
  int rows_;
  int cols_;
  int warp_steps_;
};

}  // namespace mxq::gpu
