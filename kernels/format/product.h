// How kernels see a grouped product. In each of its forms, each group of an operand is a set of
// lines with their blocks along them, and a value of the product is a line of `a` dot one of `b`.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/block_format.h"
#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/group.h"
#include "mxq/kernels/format/scale_layout.h"

namespace mxq {

// One group of one operand. Its lines are rows if it is rowwise, and columns if colwise.
struct Factor {
  const uint8_t* data;
  const uint8_t* scales;  // Null if the data is bf16.
  ScaleGrid grid;
  int64_t row_stride;  // In bytes.
  int lines;
  int depth;  // The length of each line.
};

struct ProductOperand {
  const uint8_t* data;
  const uint8_t* scales;
  const Group* groups;  // Null if they are all of one size.
  int32_t rows;
  int32_t group_rows;  // That size.
  int32_t cols;
  int32_t row_stride;  // In values, or in bytes of FP4.
  ScaleLayout layout;
  ElementFormat format;
  bool colwise;
  bool transposed;
  bool unquantized;
  Format block_format;  // Only a rowwise `b` may have another than MXFP8, and then it is FP4.

  MXQ_HOST_DEVICE constexpr bool is_fp4() const { return block_format != Format::kMxfp8; }
  MXQ_HOST_DEVICE constexpr bool is_nvfp4() const { return block_format == Format::kNvfp4; }
  MXQ_HOST_DEVICE constexpr ScaleType scale_type() const {
    return is_nvfp4() ? ScaleType::kE4M3 : ScaleType::kE8M0;
  }

  // The rowwise block of a line's value.
  MXQ_HOST_DEVICE constexpr uint32_t BlockOf(uint32_t depth) const {
    return is_nvfp4() ? depth / (kBlockSize / 2) : depth / kBlockSize;
  }

  // Whether a line's values are a row apart in memory. If not, they adjoin.
  MXQ_HOST_DEVICE constexpr bool lines_run_down() const { return colwise && !transposed; }

  MXQ_HOST_DEVICE constexpr Group GroupAt(int index) const {
    if (groups != nullptr) return groups[index];
    return {group_rows, index * group_rows, index * static_cast<int>(BandCount(layout, group_rows)),
            index * static_cast<int>(ScaleGrid::Colwise(layout, group_rows, 0).blocks())};
  }

  MXQ_HOST_DEVICE constexpr Factor FactorOf(const Group& group) const {
    const int64_t stride = int64_t{row_stride} * (unquantized ? SizeOf(Dtype::kBf16) : 1);
    const uint8_t* first = data + group.first_row * (transposed ? 1 : stride);
    if (colwise) {
      return {first,
              scales + group.ColwiseScalesOffset(layout, cols),
              ScaleGrid::Colwise(layout, group.rows, cols),
              stride,
              cols,
              group.rows};
    }
    const ScaleGrid grid = ScaleGrid::Rowwise(layout, group.rows, is_nvfp4() ? 2 * cols : cols);
    return {first,      unquantized ? nullptr : scales + group.FirstLine(layout) * grid.blocks(),
            grid,       stride,
            group.rows, cols};
  }
};

// Some rows of one group's product, from row `first_line` on. It may have none.
struct ProductBand {
  Factor a;
  Factor b;
  int first_line;
  int64_t group_offset;       // Of the group's [a.lines, b.lines] values in the product.
  const float* tensor_scale;  // That of `b`, if it has one.

  // What each sum is multiplied by.
  MXQ_HOST_DEVICE constexpr float factor() const {
    return tensor_scale != nullptr ? *tensor_scale : 1;
  }

  MXQ_HOST_DEVICE constexpr int64_t IndexOf(int a_line, int b_line) const {
    return group_offset + int64_t{a_line} * b.lines + b_line;
  }
};

// Where a band stands: in which group, and from which of its lines of `a` on.
struct BandPlace {
  int group;
  int first_line;
};

// The product's rows are cut into bands of `band_lines`, counted from the start of each group.
struct Product {
  ProductOperand a;
  ProductOperand b;
  int32_t group_count;
  int32_t cols;
  Dtype dtype;
  void* values;
  int32_t band_lines;
  // The bands before each group. Null if each group has as many lines of `a`. Bands past the last
  // group's have no rows.
  const int32_t* first_bands;
  const float* tensor_scales;  // Those of `b`, or null.

  // Where each group has as many.
  MXQ_HOST_DEVICE constexpr int BandsPerGroup() const {
    return CeilDiv(a.colwise ? a.cols : a.group_rows, band_lines);
  }

  MXQ_HOST_DEVICE constexpr BandPlace PlaceOf(int band) const {
    if (first_bands == nullptr)
      return {band / BandsPerGroup(), band % BandsPerGroup() * band_lines};
    const int group = FindGroup(group_count, band, [this](int i) { return first_bands[i]; });
    return {group, (band - first_bands[group]) * band_lines};
  }

  MXQ_HOST_DEVICE constexpr ProductBand Band(const BandPlace& place) const {
    const Group group = a.GroupAt(place.group);
    const int64_t first_row = a.colwise ? int64_t{place.group} * a.cols : group.first_row;
    return {.a = a.FactorOf(group),
            .b = b.FactorOf(b.GroupAt(place.group)),
            .first_line = place.first_line,
            .group_offset = first_row * cols,
            .tensor_scale = tensor_scales != nullptr ? tensor_scales + place.group : nullptr};
  }
};

}  // namespace mxq
