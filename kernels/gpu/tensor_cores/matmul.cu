// The grouped product on NVIDIA's tensor cores: which kernel runs, and which tile each block takes.

#include <algorithm>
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
  Product product;
  OperandTraits a;
  OperandTraits b;
  uint32_t band_tiles;  // Enough for the fullest band.
};

struct TileIndex {
  uint32_t a;
  uint32_t b;
};

MXQ_DEVICE TileIndex FindTile(const Arguments& arguments) {
  const uint32_t down = arguments.product.bands * arguments.band_tiles;
  const uint32_t first = blockIdx.x / down / kPanelTiles * kPanelTiles;
  const uint32_t width = min(gridDim.x / down - first, kPanelTiles);
  const uint32_t in_panel = blockIdx.x - first * down;
  return {.a = in_panel / width, .b = first + in_panel % width};
}

// The jobs that a crew does.
struct Jobs {
  bool feeds;
  bool multiplies;
};

// False, for the whole thread block, if the decoders were not up to these operands.
template <Jobs kJobs, typename Decoder, int kALines, bool kColwise>
MXQ_DEVICE bool RunSteps(const Arguments& arguments, const TileLines& a, const TileLines& b,
                         SharedTile<kALines, kColwise>& shared,
                         Multiplier<kALines, kColwise>& multiplier) {
  const int length = a.factor.depth;
  Feeder<kALines, kColwise, Decoder> feeder(a, b, shared, Decoder(arguments.a.decoding));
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

template <Jobs kJobs, int kALines, bool kColwise>
MXQ_DEVICE void RunTile(const Arguments& arguments) {
  extern __shared__ SharedOctet memory[];
  auto& shared = reinterpret_cast<SharedTile<kALines, kColwise>&>(memory);

  Product product = arguments.product;
  product.colwise = kColwise;  // Tells the compiler.
  const TileIndex index = FindTile(arguments);
  const ProductBand band = product.Band(index.a / arguments.band_tiles);
  const TileLines a = {band.a,
                       band.first_line + static_cast<int>(index.a % arguments.band_tiles) * kALines,
                       arguments.a.aligned};
  const TileLines b = {band.b, static_cast<int>(index.b) * kBLines, arguments.b.aligned};
  if (a.first >= band.a.lines) return;

  Multiplier<kALines, kColwise> multiplier;
  if (!RunSteps<kJobs, QuickDecoder>(arguments, a, b, shared, multiplier)) {
    RunSteps<kJobs, CarefulDecoder>(arguments, a, b, shared, multiplier);
  }
  if (kJobs.multiplies) multiplier.Store(product, band, a.first, b.first);
}

// One crew cannot issue instructions fast enough for a wide tile. Two fit a multiprocessor only if
// the one with the sums can take most of the registers.
template <int kALines>
constexpr int kThreads = kALines == kWide && kHasWarpGroups ? 2 * kCrew : kCrew;
constexpr int kFeederRegisters = 72;
constexpr int kMultiplierRegisters = (64 << 10) / kCrew - kFeederRegisters;

template <int kALines, bool kColwise>
__global__ void __launch_bounds__(kThreads<kALines>, kALines == kNarrow ? 2 : 1)
    MatmulKernel(const Arguments arguments) {
  AwaitEarlierKernels();
  if constexpr (kThreads<kALines> == kCrew) {
    RunTile<Jobs{.feeds = true, .multiplies = true}, kALines, kColwise>(arguments);
  } else if (threadIdx.x < kCrew) {
    ShrinkRegisters<kFeederRegisters>();
    RunTile<Jobs{.feeds = true}, kALines, kColwise>(arguments);
  } else {
    GrowRegisters<kMultiplierRegisters>();
    RunTile<Jobs{.multiplies = true}, kALines, kColwise>(arguments);
  }
}

OperandTraits TraitsOf(const ProductOperand& operand, bool colwise) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const bool scales_in_words = operand.layout == ScaleLayout::kSwizzled ||
                               (operand.layout == ScaleLayout::kCompact && !colwise &&
                                CeilDiv(operand.cols, kBlockSize) % kTeamLanes == 0);
  return {
      .decoding = Decoding(operand.format),
      .aligned = {
          .rows = (address(operand.data) | operand.cols | operand.row_stride) % sizeof(Chunk) == 0,
          .scales = scales_in_words && address(operand.scales) % kTeamLanes == 0}};
}

template <int kALines>
constexpr int kSharedBytes = sizeof(SharedTile<kALines, false>);

template <int kALines>
Error Launch(const MatmulArguments& arguments, Stream stream) {
  const Product& product = arguments.product;
  const auto kernel = product.colwise ? MatmulKernel<kALines, true> : MatmulKernel<kALines, false>;
  cudaFuncAttributes code;  // Only the code that was loaded knows how many crews it has.
  Error error = cudaFuncGetAttributes(&code, kernel);
  if (error != kSuccess) return error;
  error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kSharedBytes<kALines>);
  if (error != kSuccess) return error;
  const uint32_t band_tiles = CeilDiv(std::min(arguments.most_a_lines, kBandRows), kALines);
  return Enqueue(kernel, product.bands * band_tiles * CeilDiv(product.cols, kBLines),
                 code.maxThreadsPerBlock, stream,
                 Arguments{product, TraitsOf(product.a, product.colwise),
                           TraitsOf(product.b, product.colwise), band_tiles},
                 kSharedBytes<kALines>);
}

// The shared memory that a thread block may have, or none if this code cannot multiply bf16.
Error FindSharedBytes(int& bytes) {
  cudaFuncAttributes code;
  int device = 0;
  Error error = cudaFuncGetAttributes(&code, MatmulKernel<kNarrow, false>);
  if (error == kSuccess) error = cudaGetDevice(&device);
  bytes = 0;
  if (error != kSuccess || code.ptxVersion < 80) return error;
  return cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}

}  // namespace

Error Multiply(const MatmulArguments& arguments, Stream stream) {
  static_assert(kSharedBytes<kNarrow> <= 99 << 10, "the least that any GPU from sm_80 on has");
  int shared_bytes = 0;
  if (const Error error = FindSharedBytes(shared_bytes); error != kSuccess) return error;
  if (shared_bytes < kSharedBytes<kNarrow>) return MultiplyTiles(arguments.product, stream);
  const bool wide = shared_bytes >= kSharedBytes<kWide> && arguments.mean_a_lines > kNarrow * 3 / 2;
  return wide ? Launch<kWide>(arguments, stream) : Launch<kNarrow>(arguments, stream);
}

}  // namespace mxq::gpu::tensor_cores
