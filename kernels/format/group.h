// How kernels see a group of rows, and where its scales begin.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale_layout.h"
#include "mxq/kernels/format/types.h"

namespace mxq {

// Each group is cut into bands of this many rows, counted from its start. A band is the unit of
// work, and of the fp32 partial sums of dbias.
inline constexpr int kBandRows = 128;

// Bands cover a group's padding too, so that some band writes every byte of its scales.
MXQ_HOST_DEVICE constexpr int64_t BandCount(ScaleLayout layout, int64_t rows) {
  return CeilDiv(ScaleGrid::Rowwise(layout, rows, 0).lines(), kBandRows);
}

// A group's size, and the totals of the groups before it.
struct alignas(16) Group {
  int32_t rows;
  int32_t first_row;
  int32_t first_band;
  int32_t first_block_row;  // Colwise blocks above this group, padding included.

  // The rows above it, padding included.
  MXQ_HOST_DEVICE constexpr int64_t FirstLine(ScaleLayout layout) const {
    return layout == ScaleLayout::kCompact ? first_row : int64_t{first_band} * kBandRows;
  }

  MXQ_HOST_DEVICE constexpr int64_t RowwiseScalesOffset(ScaleLayout layout, int64_t cols) const {
    return FirstLine(layout) * ScaleGrid::Rowwise(layout, rows, cols).blocks();
  }

  MXQ_HOST_DEVICE constexpr int64_t ColwiseScalesOffset(ScaleLayout layout, int64_t cols) const {
    return first_block_row * ScaleGrid::Colwise(layout, rows, cols).lines();
  }
};

// Groups as a device has them: each one's rows, or the row at which each ends. They are trusted no
// further than this: a group ends no sooner than it starts, and no later than the tensor does.
struct GroupNumbers {
  const void* first;
  IndexType type;
  bool are_ends;

  MXQ_HOST_DEVICE constexpr int64_t operator[](int group) const {
    return type == IndexType::kI32 ? static_cast<const int32_t*>(first)[group]
                                   : static_cast<const int64_t*>(first)[group];
  }
};

MXQ_HOST_DEVICE constexpr int32_t ClampRows(int64_t rows, int32_t least, int32_t most) {
  return static_cast<int32_t>(rows < least ? least : (rows > most ? most : rows));
}

// The index of the last of `count` groups for which `first_of` is at most `index`, since empty
// groups start where the next one does.
template <typename FirstOf>
MXQ_HOST_DEVICE constexpr int FindGroup(int count, int64_t index, const FirstOf& first_of) {
  int group = 0;
  for (; count > 1; count -= count / 2) {
    if (first_of(group + count / 2) <= index) group += count / 2;
  }
  return group;
}

}  // namespace mxq
