// The small kernel before one that works on groups. It turns their sizes into a GroupTable.

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/gpu/intrinsics.cuh"
#include "mxq/kernels/gpu/kernels.h"

namespace mxq::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kMostClearingBlocks = 128;
constexpr int64_t kBytesPerClearingBlock = 64 << 10;

// Each thread of a thread block gives a value, and gets what `combine` makes of `total` and of the
// values before its own. `total` then takes in all of them. Zeros combine to no effect.
template <typename T, typename Combine>
MXQ_DEVICE T Scan(T value, T& total, const Combine& combine) {
  __shared__ T of_warps[kThreads / kWarpLanes];
  T before = total;
#pragma unroll
  for (int mask = 1; mask < kWarpLanes; mask *= 2) {
    const T other = value.FromLane(mask);
    if ((threadIdx.x & mask) != 0) before = combine(before, other);
    value = combine(value, other);
  }
  of_warps[threadIdx.x / kWarpLanes] = value;
  __syncthreads();
#pragma unroll
  for (uint32_t warp = 0; warp < kThreads / kWarpLanes; ++warp) {
    if (warp < threadIdx.x / kWarpLanes) before = combine(before, of_warps[warp]);
    total = combine(total, of_warps[warp]);
  }
  return before;
}

struct Row {
  MXQ_DEVICE Row FromLane(int mask) const { return {ShuffleXor(index, mask)}; }

  uint32_t index;
};

struct Counts {
  MXQ_DEVICE Counts FromLane(int mask) const {
    return {ShuffleXor(bands, mask), ShuffleXor(block_rows, mask), ShuffleXor(units, mask)};
  }

  int32_t bands;
  int32_t block_rows;
  int32_t units;
};

// Gives a group that would come after the last. Only the first thread block writes anything.
template <typename NumberOf>
MXQ_DEVICE Group Place(const PlacingArguments& arguments, const NumberOf& number_of) {
  const GroupTable& table = arguments.table;
  const bool are_ends = arguments.numbers.are_ends;
  const auto follow = [&](Row a, Row b) {
    const uint32_t rows = arguments.rows;
    if (are_ends) return a.index > b.index ? a : b;
    const uint32_t end = a.index + b.index;
    return Row{end < rows ? end : rows};
  };
  const auto add = [](const Counts& a, const Counts& b) {
    return Counts{a.bands + b.bands, a.block_rows + b.block_rows, a.units + b.units};
  };

  Row last_end = {};
  Counts totals = {};
  // The two scans take turns, so each one's barrier also guards the other's shared memory.
  for (int first = 0; first < table.count; first += kThreads) {
    const int index = first + threadIdx.x;
    const int64_t number = index < table.count ? number_of(index) : 0;
    const Row clamped = {static_cast<uint32_t>(ClampRows(number, 0, arguments.rows))};
    const Row start = Scan(clamped, last_end, follow);
    const int32_t end = follow(start, clamped).index;
    const int32_t rows = end - start.index;
    const ScaleLayout layout = arguments.cut.layout;
    const Counts before =
        Scan(Counts{static_cast<int32_t>(BandCount(layout, rows)),
                    static_cast<int32_t>(ScaleGrid::Colwise(layout, rows, 0).blocks()),
                    static_cast<int32_t>(arguments.cut.UnitsOf(rows))},
             totals, add);
    AwaitEarlierKernels();  // A host's counts need not wait for them, but the table may be in use.
    if (blockIdx.x > 0 || index >= table.count) continue;
    table.groups[index] = {rows, end - rows, before.bands, before.block_rows};
    table.first_units[index] = before.units;
    if (number != (are_ends ? end : rows) && arguments.statistics != nullptr) {
      AtomicAdd(arguments.statistics->wrong_groups, 1);
    }
  }
  const Group past = {0, static_cast<int32_t>(last_end.index), totals.bands, totals.block_rows};
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    table.groups[table.count] = past;
    table.first_units[table.count] = totals.units;
  }
  return past;
}

// As the `thread`th of `threads`, which are at least 16.
MXQ_DEVICE void Clear(uint8_t* first, int64_t bytes, int thread, int threads) {
  constexpr int kWidth = sizeof(uint4);
  const int64_t head =
      min(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(first) % kWidth));
  const int64_t vectors = (bytes - head) / kWidth;
  for (int64_t i = thread; i < vectors; i += threads)
    reinterpret_cast<uint4*>(first + head)[i] = {};
  if (thread < head) first[thread] = 0;
  if (const int64_t rest = head + vectors * kWidth + thread; rest < bytes) first[rest] = 0;
}

struct FromDevice {
  PlacingArguments placing;
  int blocks;
};

// Every thread block adds up the groups for itself, which is quicker than to wait for one that has.
__global__ void __launch_bounds__(kThreads) PlaceFromDeviceKernel(const FromDevice arguments) {
  AdmitNextKernel();
  AwaitEarlierKernels();
  const Group past = Place(arguments.placing, [&](int i) { return arguments.placing.numbers[i]; });
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int all_threads = arguments.blocks * kThreads;
#pragma unroll
  for (const Tail& tail : arguments.placing.tails.of) {
    const int64_t start = tail.Start(past);
    if (start >= tail.run_bytes) continue;
    if (tail.runs == 1) {
      Clear(tail.output + start, tail.run_bytes - start, thread, all_threads);
    } else {
      for (int64_t run = thread / kWarpLanes; run < tail.runs; run += all_threads / kWarpLanes) {
        Clear(tail.output + run * tail.run_bytes + start, tail.run_bytes - start,
              thread % kWarpLanes, kWarpLanes);
      }
    }
  }
}

// A host's counts travel as a kernel's argument. A copy from pageable memory may wait for the
// stream, and a captured one reads its source again at every replay.
struct FromHost {
  static constexpr int kCapacity = 512;  // A launch costs more the more arguments it has.

  PlacingArguments placing;
  int32_t rows[kCapacity];
};

__global__ void __launch_bounds__(kThreads)
    PlaceFromHostKernel(const MXQ_GRID_CONSTANT FromHost arguments) {
  AdmitNextKernel();
  Place(arguments.placing, [&](int i) { return arguments.rows[i]; });
}

struct Batch {
  static constexpr int kCapacity = kMaxArgumentBytes / sizeof(int32_t) - 8;

  int32_t* to;
  int count;
  int32_t rows[kCapacity];
};

__global__ void __launch_bounds__(kThreads) CopyKernel(const MXQ_GRID_CONSTANT Batch batch) {
  AwaitEarlierKernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index < batch.count) batch.to[index] = batch.rows[index];
}

Error PlaceFromDevice(const PlacingArguments& arguments, Stream stream) {
  int64_t bytes = 0;
  for (const Tail& tail : arguments.tails.of) bytes += tail.runs * tail.run_bytes;
  const int blocks = std::clamp<int64_t>(bytes / kBytesPerClearingBlock, 1, kMostClearingBlocks);
  return Enqueue(PlaceFromDeviceKernel, blocks, kThreads, stream, FromDevice{arguments, blocks});
}

}  // namespace

Error PlaceGroups(const PlacingArguments& arguments, const Group* groups, Stream stream) {
  if (arguments.numbers.first != nullptr) return PlaceFromDevice(arguments, stream);
  const int count = arguments.table.count;
  const auto rows_of = [](const Group& group) { return group.rows; };
  if (count <= FromHost::kCapacity) {
    FromHost with_counts = {arguments};
    std::transform(groups, groups + count, with_counts.rows, rows_of);
    return Enqueue(PlaceFromHostKernel, 1, kThreads, stream, with_counts);
  }
  int32_t* const copy = arguments.table.first_units + count + 1;  // A table has room for it.
  for (int first = 0; first < count; first += Batch::kCapacity) {
    Batch batch = {copy + first, std::min(count - first, Batch::kCapacity)};
    std::transform(groups + first, groups + first + batch.count, batch.rows, rows_of);
    const Error error =
        Enqueue(CopyKernel, CeilDiv(batch.count, kThreads), kThreads, stream, batch);
    if (error != kSuccess) return error;
  }
  PlacingArguments from_copy = arguments;
  from_copy.numbers = {copy, IndexType::kI32};
  return PlaceFromDevice(from_copy, stream);
}

}  // namespace mxq::gpu
