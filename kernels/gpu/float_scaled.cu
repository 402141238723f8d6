// FP8 under f32 scales. A thread block takes one scale's values, which are a row or a square.

#include <cstdint>

#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/gpu/encode.cuh"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

// A round is what the threads hold in their registers. A row of several is read twice.
template <bool kIsSquare, int kThreadCount, int kStepCount>
struct Sharing {
  static constexpr bool kSquare = kIsSquare;
  static constexpr int kThreads = kThreadCount;
  static constexpr int kSteps = kStepCount;
  static constexpr int kRoundValues = kThreads * kSteps * kLaneValues;
  static constexpr uint32_t kRowThreads = kSquare ? kBandRows / kLaneValues : kThreads;

  static MXQ_HOST_DEVICE uint32_t Across(const Matrix& matrix) {
    return kSquare ? CeilDiv(static_cast<uint32_t>(matrix.cols), kBandRows) : 1;
  }

  // Of a thread's values in the block.
  static MXQ_DEVICE int Row(int step) {
    return kSquare ? step * (kThreads / kRowThreads) + threadIdx.x / kRowThreads : 0;
  }
  static MXQ_DEVICE int Col(int round, int step) {
    const int in_step = threadIdx.x % kRowThreads * kLaneValues;
    return kSquare ? in_step : round * kRoundValues + step * kThreads * kLaneValues + in_step;
  }
};

using Square = Sharing<true, 256, 8>;
using ShortRow = Sharing<false, 128, 4>;
using MiddlingRow = Sharing<false, 256, 4>;
using LongRow = Sharing<false, 512, 4>;

// The fp32 bits of the largest magnitude that any thread has.
template <int kThreads>
MXQ_DEVICE uint32_t LargestOfThreads(uint32_t bits) {
  __shared__ uint32_t of_warps[kThreads / kWarpLanes];
  of_warps[threadIdx.x / kWarpLanes] = bits = LargestOfWarp(bits);
  __syncthreads();
#pragma unroll
  for (const uint32_t other : of_warps) bits = max(bits, other);
  return bits;
}

template <Dtype kType, typename Codec, typename Grid, bool kAligned, typename Meter>
__global__ void __launch_bounds__(Grid::kThreads)
    QuantizeKernel(const QuantizeArguments arguments) {
  constexpr int kHeight = Grid::kSquare ? kBandRows : 1;
  constexpr ElementFormat kFormat = FormatOf(Element::kE4M3);
  const Matrix& matrix = arguments.matrix;
  const QuantizedParts& out = arguments.rowwise;
  const int unit = blockIdx.x / Grid::Across(matrix);
  AwaitEarlierKernels();
  if (arguments.work.table.Lacks(unit)) return;
  const auto [group, index, group_index] = Unit::Find(arguments.work.table, matrix.rows, unit);
  const int64_t top = group.first_row + index * kHeight;
  const int left = (blockIdx.x - unit * Grid::Across(matrix)) * kBandRows;
  const int rows = group.rows - index * kHeight;
  const int cols = static_cast<int>(matrix.cols) - left;
  const int rounds = Grid::kSquare ? 1 : CeilDiv(cols, Grid::kRoundValues);
  const auto count_of = [&](int round, int step) {
    return Grid::Row(step) < rows ? cols - Grid::Col(round, step) : 0;
  };
  const auto find = [&](auto* first, uint32_t stride, int round, int step) {
    return first + (top * stride + left) +
           (static_cast<uint64_t>(Grid::Row(step)) * stride + Grid::Col(round, step));
  };

  Values<kType> held[Grid::kSteps];
  const auto load = [&](int round) {
    const auto* values = static_cast<const Stored<kType>*>(arguments.values.first);
#pragma unroll
    for (int step = 0; step < Grid::kSteps; ++step) {
      held[step] = Values<kType>::template Load<kAligned>(
          find(values, arguments.values.row_stride, round, step), count_of(round, step));
    }
  };
  Values<kType> largest = {};
#pragma unroll 1
  for (int round = rounds - 1; round >= 0; --round) {
    load(round);
#pragma unroll
    for (const Values<kType>& values : held) largest = Larger<kType>(largest, values);
  }
  const float scale = arguments.float_scaler(LargestOfThreads<Grid::kThreads>(
      LargestOfBlock<kType>(largest, /*block_lanes=*/1) & 0x7FFFFFFF));
  if (threadIdx.x == 0) {
    reinterpret_cast<float*>(out.scales)[blockIdx.x] = scale;
    if (isnan(scale) && out.statistics != nullptr) AtomicAdd(out.statistics->nonfinite_blocks, 1);
  }

  const ScaleFactors factors = {1 / scale, scale};
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    if (round > 0) load(round);
    Meter meter;
#pragma unroll
    for (int step = 0; step < Grid::kSteps; ++step) {
      if (count_of(round, step) <= 0) break;
      const Floats values = Widen<kType>(held[step]);
      const Codes codes =
          Encode<Dtype::kF32, Codec>(kFormat, values, Scales::Same({factors.inverse}));
      codes.Store<kAligned>(find(out.data, matrix.cols, round, step), count_of(round, step));
      if (!isnan(scale))
        meter.MeasureUnder(factors, kFormat.largest, values, Codec::Decode(kFormat, codes));
    }
    if (kAligned || !arguments.report_errors) continue;
    Report<Grid::kThreads>(meter, out.statistics);
    __syncthreads();
  }
}

// One kernel serves all that is rare: ragged rows, and a report.
template <typename Grid>
Error Launch(const QuantizeArguments& arguments, Stream stream) {
  const Matrix& matrix = arguments.matrix;
  return Dispatch(matrix, [&]<typename Codec>(auto type, Codec) {
    return Enqueue(matrix.aligned && !arguments.report_errors
                       ? QuantizeKernel<type.value, Codec, Grid, true, NoMeter>
                       : QuantizeKernel<type.value, IntegerCodec, Grid, false, ErrorMeter>,
                   arguments.work.most_units * Grid::Across(matrix), Grid::kThreads, stream,
                   arguments);
  });
}

}  // namespace

Error QuantizeFloatScaled(const QuantizeArguments& arguments, Stream stream) {
  if (arguments.work.cut.rows > 1) return Launch<Square>(arguments, stream);
  const int64_t cols = arguments.matrix.cols;
  if (cols <= ShortRow::kRoundValues) return Launch<ShortRow>(arguments, stream);
  if (cols <= MiddlingRow::kRoundValues) return Launch<MiddlingRow>(arguments, stream);
  return Launch<LongRow>(arguments, stream);
}

}  // namespace mxq::gpu
