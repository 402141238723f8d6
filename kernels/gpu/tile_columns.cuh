// A tile's transposed codes, gathered in shared memory because its group starts at any row. A warp
// then stores a sector of a column at a time, where each thread would store a few bytes of one.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {

class TileColumns {
 public:
  // Whether threads cannot store their own eight codes of a column at once.
  static MXQ_DEVICE bool AreNeeded(const Tile& tile, const QuantizeArguments& arguments) {
    const auto address = reinterpret_cast<uintptr_t>(First(tile, arguments));
    return arguments.transposes && (address | arguments.matrix.rows) % sizeof(Codes) != 0;
  }

  MXQ_DEVICE void Put(const Tile& tile, const Lane& lane, const Codes (&columns)[kLaneValues]) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      reinterpret_cast<Codes&>(at_[(lane.col() + i) * Height(tile) + lane.row()]) = columns[i];
  }

  // After a barrier.
  MXQ_DEVICE void Store(const Tile& tile, const QuantizeArguments& arguments) const {
    uint8_t* const first = First(tile, arguments);
    const uint32_t row = (threadIdx.x - reinterpret_cast<uintptr_t>(first)) & (Height(tile) - 1);
    if (static_cast<int>(row) >= tile.band.rows()) return;
    const int cols_at_once = tile.shape.cols() / (kTileValues / kTileThreads);
    int col = threadIdx.x / kLaneRows >> tile.shape.height;
    uint8_t* to = first + col * arguments.matrix.rows + row;
    const uint8_t* from = at_ + col * Height(tile) + row;
#pragma unroll 8
    for (; col < tile.cols; col += cols_at_once) {
      *to = *from;
      to += cols_at_once * arguments.matrix.rows;
      from += kTileThreads;
    }
  }

 private:
  static MXQ_DEVICE uint32_t Height(const Tile& tile) { return kLaneRows << tile.shape.height; }

  static MXQ_DEVICE uint8_t* First(const Tile& tile, const QuantizeArguments& arguments) {
    return arguments.colwise.data + tile.first_col * arguments.matrix.rows +
           tile.band.RowInTensor(0);
  }

  alignas(Codes) uint8_t at_[kTileValues];
};

}  // namespace mxq::gpu
