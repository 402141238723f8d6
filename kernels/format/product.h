// How kernels see a grouped product. In both of its forms, each group of an operand is a set of
// lines with their blocks along them, and a value of the product is a line of `a` dot one of `b`.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/format/scale_layout.h"

namespace mxq {

// One group of one operand. Its lines are rows if it is rowwise, and columns if colwise.
struct Factor {
  const uint8_t* data;
  const uint8_t* scales;
  ScaleGrid grid;
  int64_t row_stride;
  int lines;
  int depth;  // The length of each line.
};

struct ProductOperand {
  const uint8_t* data;
  const uint8_t* scales;
  const Group* groups;  // May be null if there is one.
  int32_t rows;
  int32_t cols;
  int32_t row_stride;
  ScaleLayout layout;
  ElementFormat format;

  MXQ_HOST_DEVICE constexpr Group GroupAt(int index) const {
    return groups != nullptr ? groups[index] : Group{.rows = rows};
  }

  MXQ_HOST_DEVICE constexpr Factor FactorOf(const Group& group, bool colwise) const {
    const uint8_t* first = data + int64_t{group.first_row} * row_stride;
    if (colwise) {
      return {first,
              scales + group.ColwiseScalesOffset(layout, cols),
              ScaleGrid::Colwise(layout, group.rows, cols),
              row_stride,
              cols,
              group.rows};
    }
    return {first,
            scales + group.RowwiseScalesOffset(layout, cols),
            ScaleGrid::Rowwise(layout, group.rows, cols),
            row_stride,
            group.rows,
            cols};
  }
};

// Up to kBandRows rows of one group's product, from row `first_line` on. It may have none.
struct ProductBand {
  Factor a;
  Factor b;
  int first_line;
  int64_t group_offset;  // Of the group's [a.lines, b.lines] values in the product.

  MXQ_HOST_DEVICE constexpr int64_t IndexOf(int a_line, int b_line) const {
    return group_offset + int64_t{a_line} * b.lines + b_line;
  }
};

struct Product {
  ProductOperand a;
  ProductOperand b;
  bool colwise;
  int32_t group_count;
  int64_t bands;
  int32_t cols;
  Dtype dtype;
  void* values;

  MXQ_HOST_DEVICE constexpr ProductBand Band(int64_t band) const {
    const int index = GroupOf(band);
    const Group group = a.GroupAt(index);
    const int64_t first_band =
        colwise ? index * CeilDiv(int64_t{a.cols}, kBandRows) : group.first_band;
    const int64_t first_row = colwise ? int64_t{index} * a.cols : group.first_row;
    return {.a = a.FactorOf(group, colwise),
            .b = b.FactorOf(b.GroupAt(index), colwise),
            .first_line = static_cast<int>(band - first_band) * kBandRows,
            .group_offset = first_row * cols};
  }

 private:
  MXQ_HOST_DEVICE constexpr int GroupOf(int64_t band) const {
    if (colwise) return static_cast<int>(band / CeilDiv(a.cols, kBandRows));
    // The last group that starts at or before this band, since empty ones start there too.
    int first = 0;
    for (int count = group_count; count > 1; count -= count / 2) {
      if (a.groups[first + count / 2].first_band <= band) first += count / 2;
    }
    return first;
  }
};

}  // namespace mxq
