// Plain plans: the tensor is a list of rowwise blocks, and four threads share each.

#include <cstdint>

#include "mxq/kernels/gpu/codec.cuh"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/kernels.h"

#ifndef T_THREADS
#define T_THREADS 256
#endif
#ifndef T_QSTEPS
#define T_QSTEPS 2
#endif
#ifndef T_DSTEPS
#define T_DSTEPS 4
#endif

namespace mxq::gpu {
namespace {

constexpr int kThreads = T_THREADS;
constexpr int kWarpBlocks = kWarpLanes / kBlockLanes;

// The blocks that each thread has a share of, all loaded before the first is used.
constexpr int kQuantizeSteps = T_QSTEPS;
constexpr int kDequantizeSteps = T_DSTEPS;

// One thread's share of one block.
struct Share {
  int64_t block;
  int64_t first_value;
  int values;  // In this share and after it in the row, if fewer than kLaneValues.
  bool exists;
};

// If every block is whole and aligned, rows do not matter.
bool IsFlat(const Matrix& matrix) { return matrix.aligned && matrix.cols % kBlockSize == 0; }

MXQ_HOST_DEVICE int64_t BlockCount(const Matrix& matrix) {
  return matrix.rows * CeilDiv(matrix.cols, kBlockSize);
}

int64_t GridSize(const Matrix& matrix, int steps) {
  return CeilDiv(BlockCount(matrix), steps * kThreads / kBlockLanes);
}

// A warp takes consecutive blocks, eight at each step.
template <bool kFlat, int kSteps>
MXQ_DEVICE Share ShareOf(const Matrix& matrix, int step) {
  const uint64_t warp = uint64_t{blockIdx.x} * (kThreads / kWarpLanes) + threadIdx.x / kWarpLanes;
  const uint32_t lane = threadIdx.x % kWarpLanes;
  const int64_t block = (warp * kSteps + step) * kWarpBlocks + lane / kBlockLanes;
  const int in_block = lane % kBlockLanes * kLaneValues;
  const bool exists = block < BlockCount(matrix);
  if constexpr (kFlat) {
    return {block, block * kBlockSize + in_block, exists ? kLaneValues : 0, exists};
  } else {
    const uint64_t row_blocks = CeilDiv(matrix.cols, kBlockSize);
    const int64_t row = block / row_blocks;
    const int64_t col = (block - row * row_blocks) * kBlockSize + in_block;
    const int values = exists ? min(matrix.cols - col, int64_t{kLaneValues}) : 0;
    return {block, row * matrix.cols + col, values, exists};
  }
}

template <DType kType, bool kFlat, typename Meter>
__global__ void __launch_bounds__(kThreads) QuantizeKernel(const QuantizeArguments arguments) {
  const Matrix& matrix = arguments.matrix;
  const QuantizedParts& out = arguments.rowwise;
  const auto* in = static_cast<const Stored<kType>*>(arguments.values);

  Share shares[kQuantizeSteps];
  Values<kType> values[kQuantizeSteps];
#pragma unroll
  for (int step = 0; step < kQuantizeSteps; ++step) {
    const Share share = shares[step] = ShareOf<kFlat, kQuantizeSteps>(matrix, step);
    values[step] = Values<kType>::template Load<kFlat>(in + share.first_value, share.values);
  }

  Meter meter;
#pragma unroll
  for (int step = 0; step < kQuantizeSteps; ++step) {
    const Share& share = shares[step];
    const uint32_t scale = arguments.formula(LargestOfBlock<kType>(values[step]));
    const Floats floats = Widen<kType>(values[step]);
    const Codes codes = Encode(matrix.element, floats, Scales::Same(scale));
    codes.Store<kFlat>(out.data + share.first_value, share.values);
    if (share.exists && threadIdx.x % kBlockLanes == 0) {
      out.scales[share.block] = scale;
      CountIfNonfinite(scale, out.statistics);
    }
    meter.Measure(matrix.element, floats, Scales::Same(scale), codes);
  }
  meter.template AddTo<kThreads>(out.statistics);
}

template <DType kType, bool kFlat>
__global__ void __launch_bounds__(kThreads) DequantizeKernel(const DequantizeArguments arguments) {
  const Matrix& matrix = arguments.matrix;
  auto* out = static_cast<Stored<kType>*>(arguments.values);

  Share shares[kDequantizeSteps];
  Codes codes[kDequantizeSteps];
  uint32_t scales[kDequantizeSteps];
#pragma unroll
  for (int step = 0; step < kDequantizeSteps; ++step) {
    const Share share = shares[step] = ShareOf<kFlat, kDequantizeSteps>(matrix, step);
    codes[step] = Codes::Load<kFlat>(arguments.data + share.first_value, share.values);
    scales[step] = share.exists ? LoadReadOnly(arguments.scales + share.block) : 0;
  }

#pragma unroll
  for (int step = 0; step < kDequantizeSteps; ++step) {
    Decode<kType>(matrix.element, codes[step], Scales::Same(scales[step]))
        .template Store<kFlat>(out + shares[step].first_value, shares[step].values);
  }
}

template <DType kType, typename Meter>
auto QuantizeKernelFor(const Matrix& matrix) {
  return IsFlat(matrix) ? QuantizeKernel<kType, true, Meter> : QuantizeKernel<kType, false, Meter>;
}

}  // namespace

Error QuantizeBlocks(const QuantizeArguments& arguments, Stream stream) {
  const Matrix& matrix = arguments.matrix;
  const auto kernel = Dispatch(matrix.dtype, [&](auto type) {
    return arguments.report_errors ? QuantizeKernelFor<type.value, ErrorMeter>(matrix)
                                   : QuantizeKernelFor<type.value, NoMeter>(matrix);
  });
  return Enqueue(kernel, GridSize(matrix, kQuantizeSteps), kThreads, stream, arguments);
}

Error DequantizeBlocks(const DequantizeArguments& arguments, Stream stream) {
  const Matrix& matrix = arguments.matrix;
  const auto kernel = Dispatch(matrix.dtype, [&](auto type) {
    return IsFlat(matrix) ? DequantizeKernel<type.value, true>
                          : DequantizeKernel<type.value, false>;
  });
  return Enqueue(kernel, GridSize(matrix, kDequantizeSteps), kThreads, stream, arguments);
}

Error CheckKernelsLoad() {
  MXQ_GPU(FuncAttributes) attributes;
  return MXQ_GPU(FuncGetAttributes)(&attributes, QuantizeKernel<DType::kBf16, true, NoMeter>);
}

}  // namespace mxq::gpu
