#include "mxq/kernels/cpu/tile_scales.h"

#include <algorithm>

namespace mxq::cpu {
namespace {

// Writes `scale_at(line, block)` for a square of 128 by 128 values, in the order of memory.
template <typename ScaleAt>
void StoreSwizzled(uint8_t* __restrict to, const ScaleAt scale_at) {
  for (int line = 0; line < kBlockSize; ++line) {
    for (int strip = 0; strip < kTileStrips; ++strip) {
      for (int block = 0; block < kTileStrips; ++block) {
        *to++ = scale_at(strip * kBlockSize + line, block);
      }
    }
  }
}

// Writes `count` scales to `to[offset_of(i)]`. Every layout spaces each `kEven` of them evenly.
template <int kEven, typename OffsetOf>
void Scatter(const uint8_t* scales, int count, uint8_t* to, const OffsetOf offset_of) {
  const int64_t step = offset_of(1) - offset_of(0);
  int i = 0;
  for (; i + kEven <= count; i += kEven) {
    uint8_t* run = to + offset_of(i);
    for (int j = 0; j < kEven; ++j) run[j * step] = scales[i + j];
  }
  for (; i < count; ++i) to[offset_of(i)] = scales[i];
}

void StoreRowwise(const TileScales& scales, const Plan& plan, const Tile& tile, uint8_t* to) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  const ScaleGrid grid = ScaleGrid::Rowwise(layout, tile.group.rows, plan.cols());
  const int64_t first = tile.first_col / kBlockSize;
  const int64_t blocks = std::min<int64_t>(grid.blocks() - first, kTileCols / kBlockSize);
  to += tile.group.RowwiseScalesOffset(layout, plan.cols());
  if (layout == ScaleLayout::kSwizzled) {
    for (int k = 0; k < blocks; k += kTileStrips) {
      StoreSwizzled(to + grid.Offset(tile.first_row, first + k),
                    [&](int line, int block) { return scales.of_rows[line][k + block]; });
    }
    return;
  }
  for (int row = 0; row < std::min<int64_t>(grid.lines() - tile.first_row, kBandRows); ++row) {
    Scatter<4>(scales.of_rows[row], blocks, to + grid.LineOffset(tile.first_row + row),
               [=](int k) { return grid.BlockOffset(first + k); });
  }
}

void StoreColwise(const TileScales& scales, const Plan& plan, const Tile& tile, uint8_t* to) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  const ScaleGrid grid = ScaleGrid::Colwise(layout, tile.group.rows, plan.cols());
  const int64_t first = tile.first_row / kBlockSize;
  const int64_t lines = std::min<int64_t>(grid.lines() - tile.first_col, kTileCols);
  to += tile.group.ColwiseScalesOffset(layout, plan.cols());
  if (layout == ScaleLayout::kSwizzled) {
    for (int col = 0; col < lines; col += kBandRows) {
      StoreSwizzled(to + grid.Offset(tile.first_col + col, first),
                    [&](int line, int block) { return scales.of_strips[block][col + line]; });
    }
    return;
  }
  for (int strip = 0; strip < std::min<int64_t>(grid.blocks() - first, kTileStrips); ++strip) {
    Scatter<16>(scales.of_strips[strip], lines, to + grid.BlockOffset(first + strip),
                [&](int col) { return grid.LineOffset(tile.first_col + col); });
  }
}

}  // namespace

void TileScales::Store(const Plan& plan, const Buffers& buffers, const Tile& tile) const {
  const auto output = [&](Part part) { return static_cast<uint8_t*>(buffers.outputs[part]); };
  const Direction direction = plan.encoding().direction;
  if (HasRowwise(direction)) StoreRowwise(*this, plan, tile, output(Part::kRowwiseScales));
  if (HasColwise(direction)) StoreColwise(*this, plan, tile, output(Part::kColwiseScales));
}

}  // namespace mxq::cpu
