// The grouped product for any element types on any GPU. A thread block takes a band of `a` and
// kTileLines lines of `b`, decodes one block of each line into shared memory, and multiplies in
// fp32.

#include <cstdint>

#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/integer_codec.cuh"
#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/store_product.cuh"

namespace mxq::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTileLines = 64;
constexpr int kThreadsAcross = kTileLines / kQuad;
constexpr int kThreadLines = kBandRows * kThreadsAcross / kThreads;  // Of `a`.

// One block of each of `kLines` lines.
template <int kLines>
struct Panel {
  using QuadDecoder = Decoder<Dtype::kF32>;
  static_assert(QuadDecoder::kValues == kQuad);

  alignas(16) float at[kBlockSize][kLines + kQuad];  // Padded, to spread a line over the banks.

  // Threads take quads in the order of memory. Past an edge, values are zero.
  template <bool kRunDown>
  MXQ_DEVICE void Decode(const Factor& factor, const ProductOperand& operand, int first_line,
                         int block) {
    constexpr int kRowQuads = (kRunDown ? kLines : kBlockSize) / kQuad;
    const int first_row = kRunDown ? block * kBlockSize : first_line;
    const int first_col = kRunDown ? first_line : block * kBlockSize;
    const int rows = (kRunDown ? factor.depth : factor.lines) - first_row;
    const int cols = (kRunDown ? factor.lines : factor.depth) - first_col;
    for (int quad = threadIdx.x; quad < kLines * kBlockSize / kQuad; quad += kThreads) {
      const int row = quad / kRowQuads;
      const int col = quad % kRowQuads * kQuad;
      const int count = row < rows ? cols - col : 0;
      Values<Dtype::kF32, kQuad> values = {};
      const uint8_t* from = factor.data + (first_row + row) * factor.row_stride;
      if (!kRunDown && operand.is_fp4()) {
        values =
            DecodeFp4Run<Dtype::kF32, kQuad>(operand, factor, first_row + row, first_col + col);
      } else if (count > 0 && factor.scales == nullptr) {
        using Halves = Values<Dtype::kBf16, kQuad>;
        const auto* halves = reinterpret_cast<const uint16_t*>(from) + first_col + col;
        values =
            Narrow<Dtype::kF32>(Widen<Dtype::kBf16, kQuad>(Halves::Load<false>(halves, count)));
      } else if (count > 0) {
        const auto codes = QuadDecoder::Codes::Load<false>(from + first_col + col, count);
        values = QuadDecoder::Decode<IntegerCodec>(operand.format, codes, [&](int i) -> uint32_t {
          const int line = kRunDown ? col + min(i, count - 1) : row;
          return factor.scales[factor.grid.Offset(first_line + line, block)];
        });
      }
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        (kRunDown ? at[row][col + i] : at[col + i][row]) = __uint_as_float(values.word[i]);
      }
    }
  }
};

template <bool kADown, bool kBDown>
__global__ void __launch_bounds__(kThreads) MatmulKernel(const Product product) {
  __shared__ Panel<kBandRows> a;
  __shared__ Panel<kTileLines> b;

  const uint32_t across = CeilDiv(product.cols, kTileLines);
  const int first_b_line = blockIdx.x % across * kTileLines;
  const int a_line = threadIdx.x / kThreadsAcross * kThreadLines;
  const int b_line = threadIdx.x % kThreadsAcross * kQuad;
  AwaitEarlierKernels();
  const ProductBand band = product.Band(product.PlaceOf(blockIdx.x / across));
  if (band.first_line >= band.a.lines) return;
  const bool has_sums =
      band.first_line + a_line < band.a.lines && first_b_line + b_line < band.b.lines;

  FloatsOf<kQuad> sums[kThreadLines] = {};
  for (int block = 0; block < CeilDiv(band.a.depth, kBlockSize); ++block) {
    a.Decode<kADown>(band.a, product.a, band.first_line, block);
    b.Decode<kBDown>(band.b, product.b, first_b_line, block);
    __syncthreads();
    if (has_sums) {
#pragma unroll 8
      for (int depth = 0; depth < kBlockSize; ++depth) {
#pragma unroll
        for (int i = 0; i < kThreadLines * kQuad; ++i) {
          float& sum = sums[i / kQuad].at[i % kQuad];
          sum = fmaf(a.at[depth][a_line + i / kQuad], b.at[depth][b_line + i % kQuad], sum);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kThreadLines; ++i) {
    StoreQuad(product, band, band.first_line + a_line + i, first_b_line + b_line, band.factor(),
              sums[i]);
  }
}

}  // namespace

Error MultiplyTiles(const Product& product, int64_t bands, Stream stream) {
  const auto kernel = DispatchOrders(
      product, [](auto a_down, auto b_down) { return MatmulKernel<a_down.value, b_down.value>; });
  return Enqueue(kernel, bands * CeilDiv(product.cols, kTileLines), kThreads, stream, product);
}

}  // namespace mxq::gpu
