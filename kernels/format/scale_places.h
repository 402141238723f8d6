// Where the rowwise scales of any format stand, across all of a tensor's groups.
#pragma once

#include <bit>
#include <cstdint>

#include "mxq/kernels/format/group.h"

namespace mxq {

class ScalePlaces {
 public:
  constexpr ScalePlaces(ScaleLayout layout, BlockShape block, int64_t cols)
      : grid_(ScaleGrid::Rowwise(layout, 0, cols > 0 ? cols : 1, block)),
        layout_(layout),
        row_bits_(std::countr_zero(static_cast<uint64_t>(block.rows))),
        col_bits_(std::countr_zero(static_cast<uint64_t>(block.cols))) {}

  MXQ_HOST_DEVICE constexpr const ScaleGrid& grid() const { return grid_; }

  // `row` counts from the start of `group`. A block that is taller than a row is a band.
  MXQ_HOST_DEVICE constexpr uint32_t LineOf(const Group& group, int row) const {
    return (row_bits_ == 0 ? group.FirstLine(layout_) : group.first_band) + (row >> row_bits_);
  }

  MXQ_HOST_DEVICE constexpr uint32_t BlockOf(int64_t col) const { return col >> col_bits_; }

  // Of the scale of one value, counted in scales.
  MXQ_HOST_DEVICE constexpr int64_t Offset(const Group& group, int row, int64_t col) const {
    return grid_.Offset(LineOf(group, row), BlockOf(col));
  }

 private:
  ScaleGrid grid_;
  ScaleLayout layout_;
  int row_bits_;
  int col_bits_;
};

}  // namespace mxq
