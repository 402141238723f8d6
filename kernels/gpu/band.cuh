// Finding a band of a plan that is not plain.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale_layout.h"
#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {

class Band {
 public:
  MXQ_DEVICE Band(const Matrix& matrix, const Bands& bands, int index)
      : layout_(bands.layout),
        cols_(static_cast<int>(matrix.cols)),
        group_(bands.group_of_band != nullptr ? bands.group_of_band[index]
                                              : Group{.rows = static_cast<int32_t>(matrix.rows)}),
        first_row_((index - group_.first_band) * kBandRows) {}

  MXQ_DEVICE int cols() const { return cols_; }

  // In the group.
  MXQ_DEVICE int first_row() const { return first_row_; }

  // Where a value of this band stands in the tensor.
  MXQ_DEVICE int64_t IndexOf(int row, int col) const {
    return int64_t{group_.first_row + first_row_ + row} * cols_ + col;
  }

  template <typename Item>
  MXQ_DEVICE const Item* Find(const Input& input, int row, int col) const {
    const int64_t above = int64_t{group_.first_row + first_row_ + row} * (cols_ + input.row_gap);
    return static_cast<const Item*>(input.first) + above + col;
  }

  // The values from there to the end of the row; 0 or less past an edge.
  MXQ_DEVICE int ValuesFrom(int row, int col) const {
    return row < group_.rows - first_row_ ? cols_ - col : 0;
  }

  // Calls `visit(offset)` with where a scale of the group stands in its part, if the layout has one
  // for that line and block. Padding counts.
  template <bool kColwise, typename Visit>
  MXQ_DEVICE void VisitScale(uint32_t line, uint32_t block, const Visit& visit) const {
    const ScaleGrid grid = Grid<kColwise>();
    const int64_t first = kColwise ? group_.ColwiseScalesOffset(layout_, cols_)
                                   : group_.RowwiseScalesOffset(layout_, cols_);
    if (line < grid.lines() && block < grid.blocks()) visit(first + grid.Offset(line, block));
  }

  template <bool kColwise>
  MXQ_DEVICE ScaleGrid Grid() const {
    return kColwise ? ScaleGrid::Colwise(layout_, group_.rows, cols_)
                    : ScaleGrid::Rowwise(layout_, group_.rows, cols_);
  }

 private:
  ScaleLayout layout_;
  int cols_;
  Group group_;
  int first_row_;
};

}  // namespace mxq::gpu
