// The small kernels after a tiled one, which add up its fp32 sums as DbiasSum does on a host.

#include <cstdint>

#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kTermsAtOnce = 64;

// In fp64, first to last.
MXQ_DEVICE float Sum(const float* term, int count, int64_t stride) {
  double sum = 0;
  for (; count > 0; count -= kTermsAtOnce) {
    float terms[kTermsAtOnce];
#pragma unroll
    for (int i = 0; i < kTermsAtOnce; ++i, term += stride) terms[i] = i < count ? *term : 0;
#pragma unroll
    for (const float each : terms) sum += each;
  }
  return static_cast<float>(sum);
}

// A thread adds one column of one group.
__global__ void __launch_bounds__(kThreads, 1) SumBandsKernel(const SumArguments arguments) {
  AwaitEarlierKernels();
  const uint32_t across = CeilDiv(arguments.cols, kThreads);
  const int64_t index = blockIdx.x / across;
  const int64_t col = blockIdx.x % across * kThreads + threadIdx.x;
  if (col >= arguments.cols) return;
  const Group* groups = arguments.table.groups;
  const Group group =
      groups != nullptr ? groups[index] : Group{.rows = static_cast<int32_t>(arguments.rows)};
  arguments.sums[index * arguments.cols + col] =
      Sum(arguments.terms + group.first_band * arguments.cols + col,
          BandCount(arguments.layout, group.rows), arguments.cols);
}

// A thread adds one row.
__global__ void __launch_bounds__(kThreads, 1) SumRunsKernel(const SumArguments arguments) {
  AwaitEarlierKernels();
  const GroupTable& table = arguments.table;
  const int64_t row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= (table.groups != nullptr ? table.groups[table.count].first_row : arguments.rows))
    return;
  arguments.sums[row] =
      Sum(arguments.terms + row, CeilDiv(arguments.cols, kGradientRunCols), arguments.rows);
}

}  // namespace

Error SumBands(const SumArguments& arguments, Stream stream) {
  return Enqueue(SumBandsKernel, arguments.table.count * CeilDiv(arguments.cols, kThreads),
                 kThreads, stream, arguments);
}

Error SumGradientRuns(const SumArguments& arguments, Stream stream) {
  return Enqueue(SumRunsKernel, CeilDiv(arguments.rows, kThreads), kThreads, stream, arguments);
}

}  // namespace mxq::gpu
