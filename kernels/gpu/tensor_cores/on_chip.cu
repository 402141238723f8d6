// The product that decodes on chip: which kernel runs, and which tile each block takes.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/tensor_cores/decoders.cuh"
#include "mxq/kernels/gpu/tensor_cores/tile.cuh"

namespace mxq::gpu::tensor_cores {
namespace {

// Thread blocks run down panels of this many tiles of `b`, which stay in L2 meanwhile.
constexpr uint32_t kPanelTiles = 8;

struct OperandTraits {
  Decoding decoding;
  Alignment aligned;
};

struct Arguments {
  OnChipArguments call;
  OperandTraits a;
  OperandTraits b;
  bool tries_quickly;
};

struct TileIndex {
  uint32_t a;
  uint32_t b;
  int split;
};

MXQ_DEVICE TileIndex FindTile(const OnChipArguments& call) {
  const uint32_t down = call.bands;
  const uint32_t tile = blockIdx.x / call.splits;
  const uint32_t first = tile / down / kPanelTiles * kPanelTiles;
  const uint32_t width = min(CeilDiv(call.product.cols, kBLines) - first, kPanelTiles);
  const uint32_t in_panel = tile - first * down;
  return {in_panel / width, first + in_panel % width, static_cast<int>(blockIdx.x % call.splits)};
}

// The lines from `first` on, with the terms that are the `split`th share of their sums.
template <Coding kCoding>
MXQ_DEVICE TileLines LinesOf(Factor factor, int first, Alignment aligned, int split, int splits) {
  constexpr bool kRunDown = kCoding == Coding::kDown;
  const int terms = RoundUp(CeilDiv(factor.depth, splits), kSplitStep);
  const int skipped = split * terms;
  const bool has_scales = factor.scales != nullptr;
  factor.data += skipped / CodesPerByte(kCoding) *
                 (kRunDown ? factor.row_stride : (has_scales ? 1 : SizeOf(Dtype::kBf16)));
  if (has_scales)
    factor.scales += factor.grid.BlockOffset(skipped / kBlockSize * ScalesOf(kCoding));
  factor.depth = max(min(factor.depth - skipped, terms), 0);
  // In transposed data, a group may start and end anywhere.
  const int row_bytes = kRunDown ? factor.lines : CeilDiv(factor.depth, CodesPerByte(kCoding));
  aligned.rows &= (reinterpret_cast<uintptr_t>(factor.data) | row_bytes) % sizeof(Chunk) == 0;
  return {factor, first, aligned};
}

struct TileFacts {
  ProductBand band;
  TileLines a;
  TileLines b;
};

MXQ_DEVICE TileFacts& SharedFacts() {
  alignas(TileFacts) __shared__ std::byte memory[sizeof(TileFacts)];
  return reinterpret_cast<TileFacts&>(memory);
}

// The jobs that a crew does.
struct Jobs {
  bool feeds;
  bool multiplies;
};

// False, for the whole thread block, if the decoders were not up to these operands.
template <Jobs kJobs, typename Decoder, int kALines, Coding kA, Coding kB>
MXQ_DEVICE bool RunSteps(const Arguments& arguments, const TileLines& a, const TileLines& b,
                         SharedTile<kALines, kA, kB>& shared,
                         Multiplier<kALines, kA, kB>& multiplier) {
  const int length = a.factor.depth;
  Feeder<kALines, kA, kB, Decoder> feeder(a, b, shared, Decoder(arguments.a.decoding));
  Decoder b_decoder(arguments.b.decoding);
  const auto meet = [&] {
    if (kJobs.feeds) feeder.Finish();
    AwaitBlock();
  };
  if (kJobs.feeds) feeder.Start();
  meet();
  if (kJobs.feeds) feeder.Prepare(0);
  multiplier = {};
  for (int step = 0; step * kStepCodes < length; ++step) {
    meet();
    if (kJobs.feeds) feeder.Prepare(step + 1);
    if (kJobs.multiplies) multiplier.Add(shared, step, length, b_decoder);
  }
  if (kJobs.feeds) feeder.Finish();
  if (kJobs.multiplies) multiplier.Finish();
  return AllOfBlock(feeder.was_right() && b_decoder.was_right());
}

template <Jobs kJobs, int kALines, Coding kA, Coding kB>
MXQ_DEVICE void RunTile(const Arguments& arguments) {
  extern __shared__ SharedOctet memory[];
  auto& shared = reinterpret_cast<SharedTile<kALines, kA, kB>&>(memory);

  const OnChipArguments& call = arguments.call;
  const TileIndex index = FindTile(call);
  const ProductBand band = call.product.Band(call.product.PlaceOf(index.a));
  if (band.first_line >= band.a.lines) return;
  // These are seldom read, and would crowd the sums out of the registers.
  TileFacts& facts = SharedFacts();
  if (threadIdx.x == 0) {
    facts.band = band;
    facts.a = LinesOf<kA>(band.a, band.first_line, arguments.a.aligned, index.split, call.splits);
    facts.b = LinesOf<kB>(band.b, index.b * kBLines, arguments.b.aligned, index.split, call.splits);
  }
  AwaitBlock();

  Multiplier<kALines, kA, kB> multiplier;
  if (!arguments.tries_quickly ||
      !RunSteps<kJobs, QuickDecoder>(arguments, facts.a, facts.b, shared, multiplier)) {
    RunSteps<kJobs, CarefulDecoder>(arguments, facts.a, facts.b, shared, multiplier);
  }
  Product product = call.product;
  if (call.splits > 1) {
    product.dtype = Dtype::kF32;
    product.values = call.shares + blockIdx.x % call.splits * call.product_values;
  }
  const TileFacts copy = facts;  // Or each store could be thought to change them.
  if (kJobs.multiplies) multiplier.Store(product, copy.band, copy.a.first, copy.b.first);
}

// One crew cannot issue instructions fast enough for a wide tile. Two fit a multiprocessor only if
// the one with the sums can take most of the registers.
template <int kALines>
constexpr int kThreads = kALines == kWide && kHasWarpGroups ? 2 * kCrew : kCrew;
constexpr int kFeederRegisters = 72;
constexpr int kMultiplierRegisters = (64 << 10) / kCrew - kFeederRegisters;

template <int kALines, Coding kA, Coding kB>
__global__ void __launch_bounds__(kThreads<kALines>, kALines == kNarrow ? 2 : 1)
    MatmulKernel(const Arguments arguments) {
  AwaitEarlierKernels();
  if constexpr (kThreads<kALines> == kCrew) {
    RunTile<Jobs{.feeds = true, .multiplies = true}, kALines, kA, kB>(arguments);
  } else if (threadIdx.x < kCrew) {
    ShrinkRegisters<kFeederRegisters>();
    RunTile<Jobs{.feeds = true}, kALines, kA, kB>(arguments);
  } else {
    GrowRegisters<kMultiplierRegisters>();
    RunTile<Jobs{.multiplies = true}, kALines, kA, kB>(arguments);
  }
}

constexpr int kSumThreads = 256;

// Adds the shares in their order, so that every run gives the same bits.
__global__ void __launch_bounds__(kSumThreads) SumSharesKernel(const OnChipArguments call) {
  AwaitEarlierKernels();
  const Product& product = call.product;
  const int64_t index = int64_t{blockIdx.x} * kSumThreads + threadIdx.x;
  // Rows past the last group have no shares.
  const int64_t values =
      product.first_bands == nullptr
          ? call.product_values
          : int64_t{product.a.groups[product.group_count].first_row} * product.cols;
  if (index >= values) return;
  FloatsOf<kQuad> sum = {};
#pragma unroll 8
  for (int split = 0; split < call.splits; ++split)
    sum.at[0] += call.shares[split * call.product_values + index];
  if (product.dtype == Dtype::kF32) {
    StoreQuadAs<Dtype::kF32>(product.values, index, /*count=*/1, sum);
  } else {
    StoreQuadAs<Dtype::kBf16>(product.values, index, /*count=*/1, sum);
  }
}

OperandTraits TraitsOf(const ProductOperand& operand) {
  const bool scales_in_words = operand.layout == ScaleLayout::kSwizzled ||
                               (operand.layout == ScaleLayout::kCompact && !operand.colwise &&
                                operand.FactorOf({}).grid.blocks() % kTeamLanes == 0);
  return {.decoding = Decoding(operand.is_fp4() ? E2M1() : operand.format, operand.is_nvfp4()),
          .aligned = {.rows = operand.row_stride % sizeof(Chunk) == 0,
                      .scales = scales_in_words &&
                                reinterpret_cast<uintptr_t>(operand.scales) % kTeamLanes == 0}};
}

template <int kALines>
constexpr int kSharedBytes = sizeof(SharedTile<kALines, Coding::kAlong, Coding::kAlong>);

template <int kALines>
auto* KernelFor(const Product& product) {
  using enum Coding;
  if (product.b.is_nvfp4()) return MatmulKernel<kALines, kAlong, kNvfp4>;
  if (product.b.is_fp4()) return MatmulKernel<kALines, kAlong, kMxfp4>;
  return DispatchOrders(product, [](auto a_down, auto b_down) {
    return MatmulKernel < kALines, a_down.value ? kDown : kAlong, b_down.value ? kDown : kAlong > ;
  });
}

template <int kALines>
Error Launch(const OnChipArguments& call, Stream stream) {
  const Product& product = call.product;
  const auto kernel = KernelFor<kALines>(product);
  cudaFuncAttributes code;  // Only the code that was loaded knows how many crews it has.
  Error error = cudaFuncGetAttributes(&code, kernel);
  if (error != kSuccess) return error;
  error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kSharedBytes<kALines>);
  if (error != kSuccess) return error;
  const bool are_ocp = (product.a.unquantized || product.a.format.has_negative_zero()) &&
                       product.b.format.has_negative_zero();
  return Enqueue(kernel, call.bands * CeilDiv(product.cols, kBLines) * call.splits,
                 code.maxThreadsPerBlock, stream,
                 Arguments{call, TraitsOf(product.a), TraitsOf(product.b), are_ocp},
                 kSharedBytes<kALines>);
}

}  // namespace

Error FindWidestBand(int& lines) {
  static_assert(kSharedBytes<kNarrow> <= 99 << 10, "the least that any GPU from sm_80 on has");
  cudaFuncAttributes code;
  int device = 0;
  int bytes = 0;
  Error error = cudaFuncGetAttributes(&code, MatmulKernel<kNarrow, Coding::kAlong, Coding::kAlong>);
  if (error == kSuccess) error = cudaGetDevice(&device);
  if (error == kSuccess && code.ptxVersion >= 80) {
    error = cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  }
  bytes -= static_cast<int>(code.sharedSizeBytes);
  lines = bytes >= kSharedBytes<kWide> ? kWide : (bytes >= kSharedBytes<kNarrow> ? kNarrow : 0);
  return error;
}

Error MultiplyOnChip(const OnChipArguments& arguments, Stream stream) {
  const Error error = arguments.product.band_lines == kWide ? Launch<kWide>(arguments, stream)
                                                            : Launch<kNarrow>(arguments, stream);
  if (error != kSuccess || arguments.splits == 1) return error;
  return Enqueue(SumSharesKernel, CeilDiv(arguments.product_values, kSumThreads), kSumThreads,
                 stream, arguments);
}

}  // namespace mxq::gpu::tensor_cores
