// Every dequantize mode that is not plain. A thread block takes 32 rows of a group, so that each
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

// In either direction a tile has as many scales as columns.
template <Dtype kType>
constexpr int kTileCols = kThreadsAcross * Decoder<kType>::kValues;

MXQ_DEVICE int RowAt(int step) { return step * kThreadsDown + threadIdx.x / kThreadsAcross; }

enum class Order : uint8_t { kRowwise, kColwise, kTransposed };

// Each thread reads a column's codes, which adjoin, and hands them on to the threads of its rows.
template <Dtype kType, typename Codes>
MXQ_DEVICE void LoadTransposed(const Input& data, const Band& strip, int first_col,
                               Codes (&codes)[kSteps]) {
  using Run = Words<4, uint8_t>;
  alignas(Codes) __shared__ uint8_t rows[kBlockSize][kTileCols<kType>];
  if (const int col = threadIdx.x; col < kTileCols<kType>) {
#pragma unroll
    for (int top = 0; top < kBlockSize; top += Run::kItems) {
      const Run run = Run::Load<false>(Find<uint8_t>(data, first_col + col, strip.RowInTensor(top)),
                                       first_col + col < strip.cols ? strip.rows() - top : 0);
#pragma unroll
      for (int i = 0; i < Run::kItems; ++i) rows[top + i][col] = run.item(i);
    }
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    codes[step] = reinterpret_cast<const Codes*>(rows[RowAt(step)])[threadIdx.x % kThreadsAcross];
  }
}

template <Dtype kType, typename Codec, Order kOrder, bool kAligned>
__global__ void __launch_bounds__(kThreads) DequantizeKernel(const DequantizeArguments arguments) {
  using Codes = typename Decoder<kType>::Codes;
  constexpr bool kColwise = kOrder != Order::kRowwise;
  constexpr int kRowBlocks = kTileCols<kType> / kBlockSize;
  static_assert(kTileCols<kType> <= kThreads);
  alignas(Codes) __shared__ uint8_t scales[kTileCols<kType>];

  const int cols = static_cast<int>(arguments.matrix.cols);
  const uint32_t across = CeilDiv(cols, kTileCols<kType>);
  const int first_col = blockIdx.x % across * kTileCols<kType>;
  const int col = threadIdx.x % kThreadsAcross * Decoder<kType>::kValues;
  AwaitEarlierKernels();
  const Unit unit = Unit::Find(arguments.work.table, arguments.matrix.rows, blockIdx.x / across);
  if (unit.group.rows == 0) return;
  const Band strip = {unit.group, unit.index * kBlockSize, cols, arguments.work.cut.layout};
  const auto values_in = [&](int row) { return row < strip.rows() ? cols - first_col - col : 0; };

  Codes codes[kSteps];
  if constexpr (kOrder == Order::kTransposed) {
    LoadTransposed<kType>(arguments.data, strip, first_col, codes);
  } else {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      codes[step] = Codes::template Load<kAligned>(
          Find<uint8_t>(arguments.data, strip.RowInTensor(RowAt(step)), first_col + col),
          values_in(RowAt(step)));
    }
  }

  if (const uint32_t i = threadIdx.x; i < kTileCols<kType>) {
    const uint32_t line = kColwise ? first_col + i : strip.first_row + i / kRowBlocks;
    const uint32_t block = kColwise ? unit.index : first_col / kBlockSize + i % kRowBlocks;
    const ScaleGrid grid = strip.Grid<kColwise>();
    const uint8_t* from =
        arguments.scales + strip.ScalesOffset<kColwise>() + grid.Offset(line, block);
    scales[i] = line < grid.lines() && block < grid.blocks() ? LoadInput(from) : 0;
  }
  __syncthreads();

  auto* out = static_cast<Stored<kType>*>(arguments.values) + first_col + col;
  const Codes of_columns = reinterpret_cast<const Codes&>(scales[col]);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int row = RowAt(step);
    const auto scale_of = [&](int i) -> uint32_t {
      return kColwise ? of_columns.item(i) : scales[row * kRowBlocks + col / kBlockSize];
    };
    Decoder<kType>::template Decode<Codec>(arguments.matrix.format, codes[step], scale_of)
        .template Store<kAligned>(out + int64_t{strip.RowInTensor(row)} * cols, values_in(row));
  }
}

template <Dtype kType, typename Codec, Order kOrder>
Error Launch(const DequantizeArguments& arguments, Stream stream) {
  const auto kernel = arguments.matrix.aligned ? DequantizeKernel<kType, Codec, kOrder, true>
                                               : DequantizeKernel<kType, Codec, kOrder, false>;
  const int64_t strips = arguments.work.most_units;
  return Enqueue(kernel, strips * CeilDiv(arguments.matrix.cols, kTileCols<kType>), kThreads,
                 stream, arguments);
}

}  // namespace

Error DequantizeTiles(const DequantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    if (arguments.transposed)
      return Launch<type.value, Codec, Order::kTransposed>(arguments, stream);
    return arguments.colwise ? Launch<type.value, Codec, Order::kColwise>(arguments, stream)
                             : Launch<type.value, Codec, Order::kRowwise>(arguments, stream);
  });
}

}  // namespace mxq::gpu
// NOLINTEND(google-readability-casting)
