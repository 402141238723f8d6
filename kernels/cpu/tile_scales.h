// A tile's scales, gathered so that they go to their places together.
#pragma once

#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"

namespace mxq::cpu {

// They start as zeros, which is what padding holds.
struct TileScales {
  // Writes all that the plan's layout has of this tile, padding included.
  void Store(const Plan& plan, const Buffers& buffers, const Tile& tile) const;

  uint8_t of_rows[kBandRows][kTileCols / kBlockSize] = {};
  uint8_t of_strips[kTileStrips][kTileCols] = {};
};

}  // namespace mxq::cpu
