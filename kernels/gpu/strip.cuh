// A thread's share of a strip (work.h).
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {

// Some consecutive values of a row.
struct Slot {
  uint32_t row;  // These two count from the strip's corner.
  uint32_t col;
  int values;  // What the row has from there on in this strip, which may be less than none.
};

template <int kValues>
class Strip {
 public:
  static MXQ_DEVICE int UnitOf(const Work& work) { return blockIdx.x / work.strips.across; }

  static int64_t GridSize(const Work& work) { return work.most_units * work.strips.across; }

  // This thread block's, whose unit the table must have.
  MXQ_DEVICE Strip(const Matrix& matrix, const Work& work, const ScalePlaces& places)
      : shape_(work.strips), places_(places), group_index_(work.table.GroupOf(UnitOf(work))) {
    const auto [group, index] = Unit::Find(work.table, matrix.rows, UnitOf(work));
    const int width = shape_.row_slots * kValues;
    first_row_ = group.first_row + index * shape_.rows;
    first_col_ = int64_t{blockIdx.x - UnitOf(work) * shape_.across} * width;
    slots_ = min(group.rows - index * shape_.rows, shape_.rows) * shape_.row_slots;
    cols_ = static_cast<int>(min(matrix.cols - static_cast<int64_t>(first_col_), int64_t{width}));
    group_ = group;
  }

  MXQ_DEVICE int group_index() const { return group_index_; }

  // Whether any thread of this warp has a slot at `step`.
  MXQ_DEVICE bool Reaches(int step) const {
    return step * StripShape::kThreads + WarpIndex() * kWarpLanes < slots_;
  }

  MXQ_DEVICE Slot At(int step) const {
    const uint32_t slot = step * StripShape::kThreads + threadIdx.x;
    const uint32_t row = shape_.RowOf(slot);
    const uint32_t col = (slot - row * shape_.row_slots) * kValues;
    return {row, col, slot < slots_ ? cols_ - static_cast<int>(col) : 0};
  }

  // In a matrix whose items each hold `kPacked` values. A strip's rows have no more than
  // kMaxRowStride between them.
  template <int kPacked = 1, typename Item>
  MXQ_DEVICE Item* Find(Item* matrix, int64_t stride, const Slot& slot) const {
    Item* const corner = matrix + (first_row_ * stride + first_col_ / kPacked);
    return corner + (uint64_t{slot.row} * static_cast<uint32_t>(stride) + slot.col / kPacked);
  }

  MXQ_DEVICE int64_t ScaleOffset(const Slot& slot) const {
    return places_.Offset(group_, first_row_ - group_.first_row + slot.row, first_col_ + slot.col);
  }

  // The same, quickly, for compact scales of blocks of `kBlock` in a row.
  template <int kBlock>
  MXQ_DEVICE uint8_t* FindScale(uint8_t* scales, const Slot& slot) const {
    return Find<kBlock>(scales, places_.grid().blocks(), slot);
  }

 private:
  const StripShape& shape_;
  const ScalePlaces& places_;
  int group_index_;
  Group group_;
  int first_row_;  // In the tensor.
  uint64_t first_col_;
  uint32_t slots_;
  int cols_;
};

}  // namespace mxq::gpu
