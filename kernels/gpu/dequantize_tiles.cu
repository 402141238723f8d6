// Every dequantize mode that is not plain. A thread block takes 32 rows of a band, so that each
// column has one colwise scale, and a few blocks of each row.

#include <cstdint>

#include "mxq/kernels/gpu/band.cuh"
#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"

// NOLINTBEGIN(google-readability-casting): it takes kTileCols<kType> for a cast.
namespace mxq::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadsAcross = kWarpLanes;
constexpr int kThreadsDown = kThreads / kThreadsAcross;
constexpr int kSteps = kBlockSize / kThreadsDown;
constexpr int kBandStrips = kBandRows / kBlockSize;

// In either direction a tile has as many scales as columns.
template <Dtype kType>
constexpr int kTileCols = kThreadsAcross * Decoder<kType>::kValues;

template <Dtype kType, typename Codec, bool kColwise, bool kAligned>
__global__ void __launch_bounds__(kThreads) DequantizeKernel(const DequantizeArguments arguments) {
  using Codes = typename Decoder<kType>::Codes;
  constexpr int kRowBlocks = kTileCols<kType> / kBlockSize;
  static_assert(kTileCols<kType> <= kThreads);
  alignas(Codes) __shared__ uint8_t scales[kTileCols<kType>];

  const uint32_t across = CeilDiv(arguments.matrix.cols, kTileCols<kType>);
  const uint32_t strip = blockIdx.x / across;
  const uint32_t first_row = strip % kBandStrips * kBlockSize;
  const uint32_t first_col = blockIdx.x % across * kTileCols<kType>;
  AwaitEarlierKernels();
  const Band band(arguments.matrix, arguments.bands, strip / kBandStrips);
  const uint32_t col = threadIdx.x % kThreadsAcross * Decoder<kType>::kValues;
  const auto row_at = [](int step) { return step * kThreadsDown + threadIdx.x / kThreadsAcross; };

  Codes codes[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int row = first_row + row_at(step);
    codes[step] =
        Codes::template Load<kAligned>(band.Find<uint8_t>(arguments.data, row, first_col + col),
                                       band.ValuesFrom(row, first_col + col));
  }

  if (const uint32_t i = threadIdx.x; i < kTileCols<kType>) {
    const uint32_t top = band.first_row() + first_row;
    const uint32_t line = kColwise ? first_col + i : top + i / kRowBlocks;
    const uint32_t block = kColwise ? top / kBlockSize : first_col / kBlockSize + i % kRowBlocks;
    uint8_t scale = 0;
    band.VisitScale<kColwise>(
        line, block, [&](int64_t offset) { scale = LoadInput(arguments.scales + offset); });
    scales[i] = scale;
  }
  __syncthreads();

  auto* out = static_cast<Stored<kType>*>(arguments.values);
  const Codes of_columns = reinterpret_cast<const Codes&>(scales[col]);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int row = first_row + row_at(step);
    const auto scale_of = [&](int i) -> uint32_t {
      return kColwise ? of_columns.item(i) : scales[row_at(step) * kRowBlocks + col / kBlockSize];
    };
    Decoder<kType>::template Decode<Codec>(arguments.matrix.format, codes[step], scale_of)
        .template Store<kAligned>(out + band.IndexOf(row, first_col + col),
                                  band.ValuesFrom(row, first_col + col));
  }
}

template <Dtype kType, typename Codec, bool kColwise>
Error Launch(const DequantizeArguments& arguments, Stream stream) {
  const auto kernel = arguments.matrix.aligned ? DequantizeKernel<kType, Codec, kColwise, true>
                                               : DequantizeKernel<kType, Codec, kColwise, false>;
  const int64_t strips = arguments.bands.count * kBandStrips;
  return Enqueue(kernel, strips * CeilDiv(arguments.matrix.cols, kTileCols<kType>), kThreads,
                 stream, arguments);
}

}  // namespace

Error DequantizeTiles(const DequantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return arguments.colwise ? Launch<type.value, Codec, true>(arguments, stream)
                             : Launch<type.value, Codec, false>(arguments, stream);
  });
}

}  // namespace mxq::gpu
// NOLINTEND(google-readability-casting)
