// A tile's codes in one direction, gathered in shared memory because its rows start anywhere.
// Memory takes part of a sector far more slowly than a whole one, so they leave a sector at a time.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

class TileCodes {
 public:
  MXQ_DEVICE void Put(const Tile& tile, const Lane& lane, int step, const Codes& codes) {
    const uint32_t stride = tile.shape.cols();
    reinterpret_cast<Codes&>(at_[lane.row() * stride + lane.col() + lane.Pitch(stride) * step]) =
        codes;
  }

  // After a barrier.
  MXQ_DEVICE void Store(const Tile& tile, uint8_t* data) const {
    uint8_t* const first =
        data + int64_t{tile.band.RowInTensor(0)} * tile.band.cols + tile.first_col;
    int col = 0;
#pragma unroll 1
    for (; col + kBandRows <= tile.cols; col += kBandRows) StoreSquare(tile, first, col, kBandRows);
    if (col < tile.cols) StoreSquare(tile, first, col, tile.cols - col);
  }

 private:
  // A warp takes `count` codes of a row: its whole sectors by words, and both of its ends by bytes.
  MXQ_DEVICE void StoreSquare(const Tile& tile, uint8_t* first, uint32_t col,
                              uint32_t count) const {
    constexpr uint32_t kWord = sizeof(uint32_t);
    constexpr uint32_t kSector = 32;
    constexpr int kWarps = kTileThreads / kWarpLanes;
    const uint32_t lane = threadIdx.x % kWarpLanes;
    const uint32_t top = WarpIndex();
    uint8_t* to = first + top * tile.band.cols + col;
    const uint8_t* from = at_ + top * tile.shape.cols() + col;
#pragma unroll 4
    for (int row = top; row < tile.band.rows(); row += kWarps) {
      const uint32_t head =
          min(static_cast<uint32_t>(-reinterpret_cast<uintptr_t>(to) % kSector), count);
      const uint32_t body = (count - head) / kSector * kSector;
      if (lane * kWord < body) {
        const auto* pair = reinterpret_cast<const uint32_t*>(from) + head / kWord + lane;
        *reinterpret_cast<uint32_t*>(to + (head + lane * kWord)) =
            __funnelshift_r(pair[0], pair[1], 8 * head);
      }
      const uint32_t end = lane < head ? lane : lane + body;
      if (end < count) to[end] = from[end];
      const uint32_t rest = kWarpLanes + lane + body;
      if (count < kBandRows && rest < count) to[rest] = from[rest];
      to += kWarps * tile.band.cols;
      from += kWarps * tile.shape.cols();
    }
  }

  alignas(Codes) uint8_t at_[kTileValues + sizeof(Codes)];  // The last word has one after it.
};

}  // namespace mxq::gpu
