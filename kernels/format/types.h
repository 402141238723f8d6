// The vocabulary of block formats. Like all of format/, this compiles for hosts and GPUs alike and
// depends on nothing. docs/format.md defines the bytes.
#pragma once

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define MXQ_HOST_DEVICE __host__ __device__
#else
#define MXQ_HOST_DEVICE
#endif

namespace mxq {

// The values that share one scale in the MX formats.
inline constexpr int kBlockSize = 32;

// The values that share one scale, as they lie in the rowwise direction.
struct BlockShape {
  int64_t rows;
  int64_t cols;
};

// The type of unquantized values.
enum class Dtype : uint8_t { kBf16, kF16, kF32 };

// The type of quantized values of 8 bits.
enum class Element : uint8_t { kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz };

// The type of a byte that holds several quantized values.
enum class Packing : uint8_t { kE2M1Pair };

// The type of a block's scale.
enum class ScaleType : uint8_t { kE8M0, kE4M3, kF32 };

// How a block's scale is chosen.
// clang-format off
enum class ScaleRule : uint8_t {
  kRceil, kFloor, kCeil, kEven, kCompressedTensors, kNearest, kSearch,
  kOfFormat,  // Stands for the format's usual one, until a plan is made.
};
// clang-format on

// Whether blocks run along rows or down columns.
enum class Direction : uint8_t { kRowwise, kColwise, kBoth };

enum class ScaleLayout : uint8_t { kCompact, kSwizzled, kGfx950 };

// What a scale is chosen for. A square's is stored once for each of its rows or columns, so either
// kind is read in the same way.
enum class ScaleBlock : uint8_t { k1x32, k32x32 };

// clang-format off
enum class Activation : uint8_t {
  kNone, kGelu, kQgelu, kSilu, kRelu, kSrelu,
  kSwiglu, kGeglu, kSwigluOss,  // Gated: each result comes from two values, a gate and an up.
};
// clang-format on

// The type of the numbers that give groups on a device.
enum class IndexType : uint8_t { kI32, kI64 };

MXQ_HOST_DEVICE constexpr int SizeOf(Dtype dtype) { return dtype == Dtype::kF32 ? 4 : 2; }

MXQ_HOST_DEVICE constexpr int SizeOf(IndexType type) { return type == IndexType::kI32 ? 4 : 8; }

MXQ_HOST_DEVICE constexpr bool IsGated(Activation a) { return a >= Activation::kSwiglu; }

MXQ_HOST_DEVICE constexpr bool HasRowwise(Direction d) { return d != Direction::kColwise; }
MXQ_HOST_DEVICE constexpr bool HasColwise(Direction d) { return d != Direction::kRowwise; }

// For n >= 0 and step > 0, with n + step in range.
template <typename Int>
MXQ_HOST_DEVICE constexpr Int CeilDiv(Int n, int64_t step) {
  return (n + static_cast<Int>(step) - 1) / static_cast<Int>(step);
}

template <typename Int>
MXQ_HOST_DEVICE constexpr Int RoundUp(Int n, int64_t step) {
  return CeilDiv(n, step) * static_cast<Int>(step);
}

}  // namespace mxq
