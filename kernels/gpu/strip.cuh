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

inline int64_t CountStrips(const Work& work) { return work.most_units * work.strips.across; }

// Whether the rows of an FP4 strip can be taken for one, in every part.
inline bool StripsAreFlat(const Matrix& matrix, const Work& work, const Input& input, int packed) {
  return matrix.aligned && matrix.cols % kBlockSize == 0 &&
         input.row_stride * packed == matrix.cols && work.cut.layout == ScaleLayout::kCompact;
}

template <int kValues, bool kFlat>
class Strip {
 public:
  // This thread block's.
  MXQ_DEVICE Strip(const Matrix& matrix, const Work& work, const ScalePlaces& places)
      : shape_(work.strips), places_(places) {
    uint32_t number = blockIdx.x;
    if (shape_.across > 1) number /= shape_.across;
    unit_ = Unit::Find(work.table, matrix.rows, number);
    const int width = shape_.row_slots * kValues;
    first_row_ = unit_.group.first_row + unit_.index * shape_.rows;
    first_col_ = uint64_t{blockIdx.x - number * shape_.across} * width;
    rows_ = min(unit_.group.rows - unit_.index * shape_.rows, shape_.rows);
    cols_ = static_cast<int>(min(matrix.cols - static_cast<int64_t>(first_col_), int64_t{width}));
  }

  // A launch may have more strips than the groups turn out to.
  MXQ_DEVICE bool exists() const { return unit_.group.rows > 0; }
  MXQ_DEVICE int group_index() const { return unit_.group_index; }

  // Whether any thread of this warp has a slot at `step`.
  MXQ_DEVICE bool Reaches(int step) const {
    return step * StripShape::kThreads + WarpIndex() * kWarpLanes < rows_ * shape_.row_slots;
  }

  MXQ_DEVICE Slot At(int step) const {
    const uint32_t slot = step * StripShape::kThreads + threadIdx.x;
    const uint32_t row = kFlat ? 0 : shape_.RowOf(slot);
    const uint32_t col = (slot - row * shape_.row_slots) * kValues;
    const int cols = kFlat ? rows_ * cols_ : (static_cast<int>(row) < rows_ ? cols_ : 0);
    return {row, col, cols - static_cast<int>(col)};
  }

  // In a matrix whose items each hold `kPacked` values. A strip's rows have no more than
  // kMaxRowStride between them.
  template <int kPacked = 1, typename Item>
  MXQ_DEVICE Item* Find(Item* matrix, int64_t stride, const Slot& slot) const {
    Item* const corner = matrix + (first_row_ * stride + first_col_ / kPacked);
    return corner + (uint64_t{slot.row} * static_cast<uint32_t>(stride) + slot.col / kPacked);
  }

  // In a matrix with a row for each group. The strip must not be flat.
  MXQ_DEVICE const float* FindOfGroup(const float* matrix, int64_t cols, const Slot& slot) const {
    return matrix + (group_index() * cols + first_col_ + slot.col);
  }

  MXQ_DEVICE int64_t ScaleOffset(const Slot& slot) const {
    if constexpr (kFlat) {
      return first_row_ * places_.grid().blocks() + places_.BlockOf(first_col_) +
             places_.BlockOf(slot.col);
    }
    return places_.Offset(unit_.group, first_row_ - unit_.group.first_row + slot.row,
                          first_col_ + slot.col);
  }

  // The same, quickly, for compact scales of blocks of `kBlock` in a row.
  template <int kBlock>
  MXQ_DEVICE uint8_t* FindScale(uint8_t* scales, const Slot& slot) const {
    return Find<kBlock>(scales, places_.grid().blocks(), slot);
  }

 private:
  const StripShape& shape_;
  const ScalePlaces& places_;
  Unit unit_;
  int first_row_;  // In the tensor.
  uint64_t first_col_;
  int rows_;
  int cols_;
};

}  // namespace mxq::gpu
