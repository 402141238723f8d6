// Every dequantize mode that is not plain.

#include <cstdint>

#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tile.cuh"

namespace mxq::gpu {
namespace {

template <DType kType, bool kColwise, bool kAligned>
__global__ void __launch_bounds__(kTileThreads)
    DequantizeKernel(const DequantizeArguments arguments) {
  __shared__ TileScales tile_scales;
  const Tile tile(arguments.matrix, arguments.bands);

  Codes codes[kLaneRows];
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    codes[row] = Codes::Load<kAligned>(arguments.data + tile.IndexOf(row), tile.ValuesIn(row));
  }
  // Scales that this leaves unset belong to values that are never stored.
  tile.ForEachScale<kColwise>(tile_scales, [&](uint8_t& scale, int64_t offset) {
    scale = LoadReadOnly(arguments.scales + offset);
  });
  __syncthreads();

  const Codes packed = kColwise ? tile_scales.OfColumns() : tile_scales.OfRows();
  auto* out = static_cast<Stored<kType>*>(arguments.values);
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    Scales scales;
#pragma unroll
    for (int col = 0; col < kLaneValues; ++col) scales.at[col] = packed.item(kColwise ? col : row);
    Decode<kType>(arguments.matrix.element, codes[row], scales)
        .template Store<kAligned>(out + tile.IndexOf(row), tile.ValuesIn(row));
  }
}

template <DType kType, bool kColwise>
auto KernelFor(const Matrix& matrix) {
  return matrix.aligned ? DequantizeKernel<kType, kColwise, true>
                        : DequantizeKernel<kType, kColwise, false>;
}

}  // namespace

Error DequantizeTiles(const DequantizeArguments& arguments, Stream stream) {
  const Matrix& matrix = arguments.matrix;
  const auto kernel = Dispatch(matrix.dtype, [&](auto type) {
    return arguments.colwise ? KernelFor<type.value, true>(matrix)
                             : KernelFor<type.value, false>(matrix);
  });
  return Enqueue(kernel, TileCount(matrix, arguments.bands), kTileThreads, stream, arguments);
}

}  // namespace mxq::gpu
