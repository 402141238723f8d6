// Plain plans: the tensor is a list of rowwise blocks, and a few threads share each.

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/encode.cuh"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/hardware_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

// Where blocks lie. In the first two, each is whole and aligned.
enum class Rows : uint8_t {
  kAdjoining,  // So that rows do not matter.
  kSpaced,     // The input has gaps between them. Even a branch for this would cost 4%.
  kRagged,
};

// One thread's share of one block.
struct Share {
  int64_t block;
  int64_t first_value;
  int values;  // 0 or less past the end of a row.
  bool exists;

  template <typename Item, Rows kRows>
  MXQ_DEVICE const Item* Find(const Matrix& matrix, const Input& input) const {
    const auto* item = static_cast<const Item*>(input.first) + first_value;
    if constexpr (kRows == Rows::kAdjoining) return item;
    return item + block / static_cast<uint64_t>(CeilDiv(matrix.cols, kBlockSize)) *
                      (input.row_stride - matrix.cols);
  }
};

// Calls `visit` with the Rows of `input` as a constant.
template <typename Visit>
auto DispatchRows(const Matrix& matrix, const Input& input, const Visit& visit) {
  if (!matrix.aligned || matrix.cols % kBlockSize != 0) {
    return visit(std::integral_constant<Rows, Rows::kRagged>());
  }
  return input.row_stride == matrix.cols ? visit(std::integral_constant<Rows, Rows::kAdjoining>())
                                         : visit(std::integral_constant<Rows, Rows::kSpaced>());
}

// A warp takes consecutive blocks in `kStepCount` steps, all loaded before the first is used. At
// each, a thread has `kValues` values.
template <int kValues, int kStepCount, int kThreadCount>
struct Sharing {
  static constexpr int kThreads = kThreadCount;
  static constexpr int kSteps = kStepCount;
  static constexpr int kLanes = kBlockSize / kValues;

  static int64_t GridSize(const Matrix& matrix) {
    return CeilDiv(matrix.rowwise_blocks, kSteps * kThreads / kLanes);
  }

  template <bool kFlat>
  static MXQ_DEVICE Share At(const Matrix& matrix, int step) {
    const uint64_t warp = uint64_t{blockIdx.x} * (kThreads / kWarpLanes) + threadIdx.x / kWarpLanes;
    const uint32_t lane = threadIdx.x % kWarpLanes;
    const int64_t block = (warp * kSteps + step) * (kWarpLanes / kLanes) + lane / kLanes;
    const int in_block = lane % kLanes * kValues;
    const bool exists = block < matrix.rowwise_blocks;
    if constexpr (kFlat)
      return {block, block * kBlockSize + in_block, exists ? kValues : 0, exists};
    const uint64_t row_blocks = CeilDiv(matrix.cols, kBlockSize);
    const int64_t row = block / row_blocks;
    const int64_t col = (block - row * row_blocks) * kBlockSize + in_block;
    const int values = exists ? min(matrix.cols - col, int64_t{kValues}) : 0;
    return {block, row * matrix.cols + col, values, exists};
  }
};

// A report ends with a sum over the thread block, which more steps pay for.
template <typename Meter>
using QuantizeSharing =
    std::conditional_t<std::is_same_v<Meter, NoMeter>, Sharing<kLaneValues, 2, 512>,
                       Sharing<kLaneValues, 8, 256>>;

// Writes dominate here, and memory takes them best in order: from many short-lived thread blocks
// with few loads a thread. Ragged rows are bound by latency instead.
template <Dtype kType, bool kFlat, int kValues = Decoder<kType>::kValues>
using DequantizeSharing =
    std::conditional_t<kFlat, Sharing<kValues, 2, 1024 / kValues>, Sharing<kValues, 4, 256>>;

template <Dtype kType, typename Codec, Rows kRows, typename Meter>
__global__ void __launch_bounds__(QuantizeSharing<Meter>::kThreads)
    QuantizeKernel(const QuantizeArguments arguments) {
  constexpr bool kFlat = kRows != Rows::kRagged;
  constexpr int kSteps = QuantizeSharing<Meter>::kSteps;
  const Matrix& matrix = arguments.matrix;
  const QuantizedParts& out = arguments.rowwise;

  AwaitEarlierKernels();
  Share shares[kSteps];
  Values<kType> values[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Share share = shares[step] = QuantizeSharing<Meter>::template At<kFlat>(matrix, step);
    values[step] = Values<kType>::template Load<kFlat>(
        share.Find<Stored<kType>, kRows>(matrix, arguments.values), share.values);
  }

  Meter meter;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Share& share = shares[step];
    const Scale scale = Scale::For(arguments.formula, LargestOfBlock<kType>(values[step]));
    const Floats floats = Widen<kType>(values[step]);
    const Codes codes = Encode<kType, Codec>(matrix.format, floats, Scales::Same(scale));
    codes.Store<kFlat>(out.data + share.first_value, share.values);
    if (share.exists && threadIdx.x % kBlockLanes == 0) {
      out.scales[share.block] = scale.byte();
      if (scale.is_nan() && out.statistics != nullptr)
        AtomicAdd(out.statistics->nonfinite_blocks, 1);
    }
    meter.template Measure<kType, Codec>(matrix.format, arguments.may_clip, values[step],
                                         Scales::Same(scale), codes);
  }
  Report<QuantizeSharing<Meter>::kThreads>(meter, out.statistics);
}

template <Dtype kType, typename Codec, Rows kRows>
__global__ void __launch_bounds__((DequantizeSharing<kType, kRows != Rows::kRagged>::kThreads))
    DequantizeKernel(const DequantizeArguments arguments) {
  constexpr bool kFlat = kRows != Rows::kRagged;
  using Codes = typename Decoder<kType>::Codes;
  constexpr int kSteps = DequantizeSharing<kType, kFlat>::kSteps;
  const Matrix& matrix = arguments.matrix;
  auto* out = static_cast<Stored<kType>*>(arguments.values);

  AwaitEarlierKernels();
  Share shares[kSteps];
  Codes codes[kSteps];
  uint32_t scales[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Share share = shares[step] =
        DequantizeSharing<kType, kFlat>::template At<kFlat>(matrix, step);
    codes[step] = Codes::template Load<kFlat>(share.Find<uint8_t, kRows>(matrix, arguments.data),
                                              share.values);
    scales[step] = share.exists ? LoadInput(arguments.scales + share.block) : 0;
  }

#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    Decoder<kType>::template Decode<Codec>(matrix.format, codes[step], [&](int) {
      return scales[step];
    }).template Store<kFlat>(out + shares[step].first_value, shares[step].values);
  }
}

template <Dtype kType, typename Codec, typename Meter>
Error LaunchQuantize(const QuantizeArguments& arguments, Stream stream) {
  return DispatchRows(arguments.matrix, arguments.values, [&](auto rows) {
    using Grid = QuantizeSharing<Meter>;
    return Enqueue(QuantizeKernel<kType, Codec, decltype(rows)::value, Meter>,
                   Grid::GridSize(arguments.matrix), Grid::kThreads, stream, arguments);
  });
}

template <Dtype kType, typename Codec>
Error LaunchDequantize(const DequantizeArguments& arguments, Stream stream) {
  return DispatchRows(arguments.matrix, arguments.data, [&](auto rows) {
    constexpr Rows kRows = decltype(rows)::value;
    using Grid = DequantizeSharing<kType, kRows != Rows::kRagged>;
    return Enqueue(DequantizeKernel<kType, Codec, kRows>, Grid::GridSize(arguments.matrix),
                   Grid::kThreads, stream, arguments);
  });
}

}  // namespace

Error QuantizeBlocks(const QuantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return arguments.report_errors
               ? LaunchQuantize<type.value, Codec, ErrorMeter>(arguments, stream)
               : LaunchQuantize<type.value, Codec, NoMeter>(arguments, stream);
  });
}

Error DequantizeBlocks(const DequantizeArguments& arguments, Stream stream) {
  return Dispatch(arguments.matrix, [&]<typename Codec>(auto type, Codec) {
    return LaunchDequantize<type.value, Codec>(arguments, stream);
  });
}

}  // namespace mxq::gpu
