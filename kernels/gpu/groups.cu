// The small kernels on either side of a tiled one: the group tables before, and dbias after.

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

// Groups travel as a kernel's argument. A copy from pageable memory may wait for the stream, and a
// captured one reads its source again at every replay.
template <int kCapacity>
struct GroupBatch {
  GroupTables tables;  // `groups` points at this batch's first.
  ScaleLayout layout;
  Group groups[kCapacity];
};

// A launch costs more the more arguments it has, so few groups take a small batch.
constexpr int kLargeBatch = (kMaxArgumentBytes - sizeof(GroupBatch<1>)) / sizeof(Group);
constexpr int kSmallBatch = std::min(256, kLargeBatch / 2);

template <int kCapacity>
__global__ void DescribeKernel(const MXQ_GRID_CONSTANT GroupBatch<kCapacity> batch) {
  AwaitEarlierKernels();
  const Group group = batch.groups[blockIdx.x];
  if (threadIdx.x == 0) batch.tables.groups[blockIdx.x] = group;
  if (batch.tables.group_of_band == nullptr) return;
  for (int band = threadIdx.x; band < BandCount(batch.layout, group.rows); band += kWarpLanes) {
    batch.tables.group_of_band[group.first_band + band] = group;
  }
}

template <int kCapacity>
Error DescribeInBatches(const Group* groups, int64_t count, ScaleLayout layout,
                        const GroupTables& tables, Stream stream) {
  Error error = kSuccess;
  for (int64_t first = 0; first < count && error == kSuccess; first += kCapacity) {
    const int64_t size = std::min<int64_t>(count - first, kCapacity);
    GroupBatch<kCapacity> batch = {{tables.groups + first, tables.group_of_band}, layout};
    std::copy_n(groups + first, size, batch.groups);
    error = Enqueue(DescribeKernel<kCapacity>, size, kWarpLanes, stream, batch);
  }
  return error;
}

constexpr int kSumThreads = 64;
constexpr int kBandsAtOnce = 64;

// A thread adds one column of one group in fp64, first band to last, as DbiasSum does on a host.
__global__ void __launch_bounds__(kSumThreads, 1) SumKernel(const DbiasArguments arguments) {
  AwaitEarlierKernels();
  const uint32_t across = CeilDiv(arguments.cols, kSumThreads);
  const int64_t index = blockIdx.x / across;
  const int64_t col = blockIdx.x % across * kSumThreads + threadIdx.x;
  if (col >= arguments.cols) return;
  const Group group = arguments.groups != nullptr
                          ? arguments.groups[index]
                          : Group{.rows = static_cast<int32_t>(arguments.rows)};
  const float* column = arguments.band_sums + group.first_band * arguments.cols + col;

  double sum = 0;
  for (int left = BandCount(arguments.layout, group.rows); left > 0; left -= kBandsAtOnce) {
    float terms[kBandsAtOnce];
#pragma unroll
    for (int i = 0; i < kBandsAtOnce; ++i, column += arguments.cols)
      terms[i] = i < left ? *column : 0;
#pragma unroll
    for (const float term : terms) sum += term;
  }
  arguments.dbias[index * arguments.cols + col] = static_cast<float>(sum);
}

}  // namespace

Error DescribeGroups(const Group* groups, int64_t count, ScaleLayout layout,
                     const GroupTables& tables, Stream stream) {
  return count <= kSmallBatch
             ? DescribeInBatches<kSmallBatch>(groups, count, layout, tables, stream)
             : DescribeInBatches<kLargeBatch>(groups, count, layout, tables, stream);
}

Error SumBands(const DbiasArguments& arguments, Stream stream) {
  return Enqueue(SumKernel, arguments.group_count * CeilDiv(arguments.cols, kSumThreads),
                 kSumThreads, stream, arguments);
}

}  // namespace mxq::gpu
