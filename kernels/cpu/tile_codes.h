// A tile's codes, on their way to or from transposed data. A whole band is turned at once, so that
// each column moves as whole cache lines.
#pragma once

#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"

namespace mxq::cpu {

class TileCodes {
 public:
  // The extra cache line spreads a column over the cache's sets.
  static constexpr int kStride = kTileCols + kCacheLine;

  uint8_t* row(int index) { return codes_ + int64_t{index} * kStride; }

  // `data` is the whole tensor's, with its columns `stride` apart.
  void LoadTransposed(const Tile& tile, const uint8_t* data, int64_t stride);
  void StoreTransposed(const Tile& tile, uint8_t* data, int64_t stride) const;

 private:
  alignas(kCacheLine) uint8_t codes_[kBandRows * kStride];
};

}  // namespace mxq::cpu
