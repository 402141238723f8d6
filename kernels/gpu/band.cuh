// Up to kBandRows rows of a group, in a plan that is not plain.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale_layout.h"
#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {

struct Band {
  // It is 0 or less if the band is all padding.
  MXQ_DEVICE int rows() const { return min(group.rows - first_row, kBandRows); }

  MXQ_DEVICE int RowInTensor(int row) const { return group.first_row + first_row + row; }

  template <bool kColwise>
  MXQ_DEVICE ScaleGrid Grid() const {
    return kColwise ? ScaleGrid::Colwise(layout, group.rows, cols)
                    : ScaleGrid::Rowwise(layout, group.rows, cols);
  }

  // Of the group's scales, in their part.
  template <bool kColwise>
  MXQ_DEVICE int64_t ScalesOffset() const {
    return kColwise ? group.ColwiseScalesOffset(layout, cols)
                    : group.RowwiseScalesOffset(layout, cols);
  }

  Group group;
  int first_row;  // In the group.
  int cols;
  ScaleLayout layout;
};

template <typename Item>
MXQ_DEVICE const Item* Find(const Input& input, int row, int col) {
  return static_cast<const Item*>(input.first) +
         int64_t{row} * static_cast<int32_t>(input.row_stride) + col;
}

}  // namespace mxq::gpu
