// The product of sheets, on Hopper. A cluster of two thread blocks takes one panel of each operand
// at a time. Each block multiplies half of that of `a`, and fetches half of that of `b` for both.

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/gpu/store_product.cuh"
#include "mxq/kernels/gpu/tensor_cores/hopper.cuh"
#include "mxq/kernels/gpu/tensor_cores/sheets.cuh"

namespace mxq::gpu::tensor_cores {
namespace {

constexpr int kClusterBlocks = 2;
constexpr int kWarpGroup = 4 * kWarpLanes;
constexpr int kThreads = 3 * kWarpGroup;  // One warp group fetches, and two multiply.
constexpr int kStages = 4;
constexpr int kHalfSheetBytes = kSheetBytes / kClusterBlocks;
constexpr int kStageBytes = kSheetBytes + kHalfSheetBytes;

struct Arguments {
  Pass pass;
  // The pairs of panels to try: `down` bands of the product, by `across` panels of a group of `b`.
  int down;
  int first_across;
  int across;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Clusters run down this many panels of `b` together, which stay in L2 meanwhile.
constexpr int kPanelsAtOnce = 8;
constexpr int kHalfLines = kSheetLines / kClusterBlocks;
constexpr int kGroupLines = kHalfLines / 2;

struct Stage {
  SheetRun a[kHalfLines][kLineRuns];
  Sheet b;
};
static_assert(sizeof(Stage) == kStageBytes);

struct Ring {
  MXQ_DEVICE Barrier& filled(uint32_t turn) { return barriers[0][turn % kStages]; }
  MXQ_DEVICE Barrier& emptied(uint32_t turn) { return barriers[1][turn % kStages]; }
  static MXQ_DEVICE uint32_t ParityOf(uint32_t turn) { return turn / kStages % 2; }

  Stage stages[kStages];
  Barrier barriers[2][kStages];
};

struct Tile {
  BandPlace place;
  int first_b_line;
  int sheets;
  const Sheet* a;
  const Sheet* b;
};

MXQ_DEVICE uint32_t InCluster() { return blockIdx.x % kClusterBlocks; }

// Those of this cluster.
template <typename Visit>
MXQ_DEVICE void ForEachTile(const Arguments& arguments, const Visit& visit) {
  const Pass& pass = arguments.pass;
  const Product& product = pass.product;
  const int tiles = arguments.down * arguments.across;
  for (int tile = blockIdx.x / kClusterBlocks; tile < tiles; tile += gridDim.x / kClusterBlocks) {
    const int first = tile / arguments.down / kPanelsAtOnce * kPanelsAtOnce;
    const int width = min(arguments.across - first, kPanelsAtOnce);
    const int down = (tile - first * arguments.down) / width;
    const int across = arguments.first_across + first + (tile - first * arguments.down) % width;

    const bool colwise = product.a.colwise;
    const int a_panel = pass.a.first + down % pass.a.count;
    const BandPlace place =
        colwise ? BandPlace{down / pass.a.count, a_panel * kSheetLines} : product.PlaceOf(a_panel);
    const int b_panel = (colwise ? 0 : place.group * PanelsOfB(product)) + across;
    const Factor a = product.a.FactorOf(product.a.GroupAt(place.group));
    if (place.first_line >= a.lines || b_panel < pass.b.first ||
        b_panel >= pass.b.first + pass.b.count)
      continue;
    const int first_sheet = FirstSheetOf(pass, place.group);
    visit(Tile{place, across * kSheetLines, SheetsOf(a.depth),
               SheetsIn(pass, pass.a, a_panel) + first_sheet,
               SheetsIn(pass, pass.b, b_panel) + first_sheet});
  }
}

MXQ_DEVICE void Fetch(const Arguments& arguments, Ring& ring) {
  const int half = InCluster() * kHalfLines;
  uint32_t turn = 0;
  ForEachTile(arguments, [&](const Tile& tile) {
    for (int sheet = 0; sheet < tile.sheets; ++sheet, ++turn) {
      Stage& stage = ring.stages[turn % kStages];
      ring.emptied(turn).Await(Ring::ParityOf(turn) ^ 1);
      ring.filled(turn).ArriveExpecting(kStageBytes);
      StartBulkCopy(stage.a, tile.a[sheet].runs[half], kHalfSheetBytes, ring.filled(turn));
      StartBulkCopyToBoth(stage.b.runs[half], tile.b[sheet].runs[half], kHalfSheetBytes,
                          ring.filled(turn));
    }
  });
}

// `a_line` is this thread's first. See SlotOfBLine.
template <Dtype kType>
MXQ_DEVICE void Store(const Product& product, const Tile& tile, int a_line, const SheetSums& sums) {
  const ProductBand band = product.Band(tile.place);
  const int b_line = tile.first_b_line + threadIdx.x % 4 * kLaneValues;
  const float factor = band.factor();
  const auto store = [&](auto is_aligned) {
#pragma unroll
    for (int line = 0; line < 2; ++line) {
      if (a_line + line * kOctet >= band.a.lines) return;
      auto* row = static_cast<Stored<kType>*>(product.values) +
                  band.IndexOf(a_line + line * kOctet, b_line);
#pragma unroll
      for (int col = 0; col < kSheetLines; col += kBlockSize) {
        Floats run;
#pragma unroll
        for (int i = 0; i < kLaneValues; ++i)
          run.at[i] = sums.at(line, col / kOctet + i / 2, i % 2) * factor;
        Narrow<kType>(run).template Store<is_aligned.value>(row + col, band.b.lines - b_line - col);
      }
    }
  };
  const bool is_aligned = product.cols % kLaneValues == 0 &&
                          reinterpret_cast<uintptr_t>(product.values) % sizeof(uint4) == 0;
  is_aligned ? store(std::true_type()) : store(std::false_type());
}

MXQ_DEVICE void Multiply(const Arguments& arguments, Ring& ring) {
  const Product& product = arguments.pass.product;
  const uint32_t thread = threadIdx.x - kWarpGroup;
  const uint32_t lane = thread % kWarpLanes;
  const int in_sheet = InCluster() * kHalfLines + thread / kWarpLanes * 2 * kOctet + lane / 4;
  const auto release = [&](uint32_t used) {
    if (lane < kClusterBlocks) ring.emptied(used).ArriveIn(lane);
  };
  uint32_t turn = 0;
  ForEachTile(arguments, [&](const Tile& tile) {
    SheetSums sums;
    sums.Await();
    for (int sheet = 0; sheet < tile.sheets; ++sheet, ++turn) {
      const Stage& stage = ring.stages[turn % kStages];
      ring.filled(turn).Await(Ring::ParityOf(turn));
      sums.Add(stage.a[thread / kWarpGroup * kGroupLines], &stage.b);
      if (sheet > 0) release(turn - 1);
    }
    sums.Await();
    if (tile.sheets > 0) release(turn - 1);
    if (product.dtype == Dtype::kF32) {
      Store<Dtype::kF32>(product, tile, tile.place.first_line + in_sheet, sums);
    } else {
      Store<Dtype::kBf16>(product, tile, tile.place.first_line + in_sheet, sums);
    }
  });
}

__global__ void __cluster_dims__(kClusterBlocks, 1, 1) __launch_bounds__(kThreads, 1)
    MultiplyKernel(const Arguments arguments) {
  extern __shared__ __align__(1024) std::byte memory[];
  Ring& ring = reinterpret_cast<Ring&>(memory);
  if (threadIdx.x < kStages) {
    ring.filled(threadIdx.x).Initialize(1);
    ring.emptied(threadIdx.x).Initialize(kClusterBlocks * (kThreads - kWarpGroup) / kWarpLanes);
  }
  AwaitCluster();
  AwaitEarlierKernels();
  if (threadIdx.x < kWarpGroup) {
    ShrinkRegisters<56>();
    if (threadIdx.x == 0) Fetch(arguments, ring);
  } else {
    GrowRegisters<224>();
    Multiply(arguments, ring);
  }
  AwaitCluster();  // The other block may still arrive at this one's barriers.
}

#else

// Its bounds tell the host that it cannot be used.
__global__ void __launch_bounds__(kWarpLanes) MultiplyKernel(const Arguments /*arguments*/) {}

#endif

constexpr int kSharedBytes = kStages * (kStageBytes + 2 * sizeof(uint64_t));

}  // namespace

Error FindSheetBlocks(int& blocks) {
  cudaFuncAttributes code;
  int device = 0;
  blocks = 0;
  Error error = cudaFuncGetAttributes(&code, MultiplyKernel);
  if (error != kSuccess || code.maxThreadsPerBlock != kThreads) return error;
  error = cudaGetDevice(&device);
  if (error == kSuccess)
    error = cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, device);
  blocks -= blocks % kClusterBlocks;
  return error;
}

Error MultiplyPanels(const Pass& pass, int blocks, Stream stream) {
  const Error error = cudaFuncSetAttribute(
      MultiplyKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (error != kSuccess) return error;
  const Product& product = pass.product;
  Arguments arguments = {pass, pass.a.count, pass.b.first, pass.b.count};
  if (product.a.colwise) {
    arguments.down *= product.group_count;
  } else if (product.group_count > 1) {  // Only the device knows which group a band is in.
    arguments = {pass, pass.a.count, 0, PanelsOfB(product)};
  }
  const int64_t wanted = int64_t{kClusterBlocks} * arguments.down * arguments.across;
  return Enqueue(MultiplyKernel, std::min<int64_t>(wanted, blocks), kThreads, stream, arguments,
                 kSharedBytes);
}

}  // namespace mxq::gpu::tensor_cores
