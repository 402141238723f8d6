// One thread's eight values, as they are stored and as fp32.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/gpu/words.cuh"

namespace mxq::gpu {

// The threads that share a rowwise block.
inline constexpr int kBlockLanes = kBlockSize / kLaneValues;

template <Dtype kType>
using Stored = std::conditional_t<kType == Dtype::kF32, uint32_t, uint16_t>;

template <Dtype kType, int kCount = kLaneValues>
using Values = Words<kCount * SizeOf(kType) / 4, Stored<kType>>;

using Codes = Words<kLaneValues / 4, uint8_t>;

template <int kCount>
struct FloatsOf {
  float at[kCount];
};

using Floats = FloatsOf<kLaneValues>;

template <Dtype kType, int kCount = kLaneValues>
MXQ_DEVICE FloatsOf<kCount> Widen(const Values<kType, kCount>& values) {
  FloatsOf<kCount> floats;
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    float2 pair;
    if constexpr (kType == Dtype::kF32) {
      pair = {__uint_as_float(values.word[i]), __uint_as_float(values.word[i + 1])};
    } else if constexpr (kType == Dtype::kBf16) {
      pair = {__uint_as_float(values.word[i / 2] << 16),
              __uint_as_float(values.word[i / 2] & 0xFFFF0000)};
    } else {
      pair = WidenF16Pair(values.word[i / 2]);
    }
    floats.at[i] = pair.x;
    floats.at[i + 1] = pair.y;
  }
  return floats;
}

template <Dtype kType, int kCount>
MXQ_DEVICE Values<kType, kCount> Narrow(const FloatsOf<kCount>& floats) {
  Values<kType, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kType == Dtype::kF32) {
      values.word[i] = BitsOfResult(floats.at[i]);
    } else if (i % 2 == 0) {
      values.word[i / 2] = NarrowPair<kType>(floats.at[i], floats.at[i + 1]);
    }
  }
  return values;
}

// The largest of what the warp's threads have.
MXQ_DEVICE uint32_t LargestOfWarp(uint32_t value) {
#pragma unroll
  for (int lanes = 1; lanes < kWarpLanes; lanes *= 2) value = max(value, ShuffleXor(value, lanes));
  return value;
}

// Turns eight rows of eight codes into their columns.
MXQ_DEVICE void Transpose(Codes (&codes)[kLaneValues]) {
  Codes columns[kLaneValues];
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const int down = quarter / 2;
    const int across = quarter % 2;
    const auto word = [&](int row) { return codes[4 * down + row].word[across]; };
    const uint32_t left[] = {PickBytes<0, 4, 1, 5>(word(0), word(1)),
                             PickBytes<0, 4, 1, 5>(word(2), word(3))};
    const uint32_t right[] = {PickBytes<2, 6, 3, 7>(word(0), word(1)),
                              PickBytes<2, 6, 3, 7>(word(2), word(3))};
    columns[4 * across].word[down] = PickBytes<0, 1, 4, 5>(left[0], left[1]);
    columns[4 * across + 1].word[down] = PickBytes<2, 3, 6, 7>(left[0], left[1]);
    columns[4 * across + 2].word[down] = PickBytes<0, 1, 4, 5>(right[0], right[1]);
    columns[4 * across + 3].word[down] = PickBytes<2, 3, 6, 7>(right[0], right[1]);
  }
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) codes[i] = columns[i];
}

// Of each value in two words, the one of the larger magnitude, with any sign. NaN is above Inf.
template <Dtype kType>
MXQ_DEVICE uint32_t Larger(uint32_t a, uint32_t b) {
  if constexpr (kType != Dtype::kF32) return LargerOfHalves<kType>(a, b);
  return max(a & 0x7FFFFFFF, b & 0x7FFFFFFF);
}

template <Dtype kType>
MXQ_DEVICE Values<kType> Larger(Values<kType> a, const Values<kType>& b) {
#pragma unroll
  for (int i = 0; i < kLaneValues * SizeOf(kType) / 4; ++i)
    a.word[i] = Larger<kType>(a.word[i], b.word[i]);
  return a;
}

// The fp32 bits, with any sign, of the largest magnitude in a rowwise block, for each of its
// `block_lanes` threads.
template <Dtype kType>
MXQ_DEVICE uint32_t LargestOfBlock(const Values<kType>& values, int block_lanes = kBlockLanes) {
  uint32_t largest = values.word[0];
#pragma unroll
  for (int i = 1; i < kLaneValues * SizeOf(kType) / 4; ++i)
    largest = Larger<kType>(largest, values.word[i]);
#pragma unroll
  for (int lanes = 1; lanes < kBlockLanes; lanes *= 2) {
    if (lanes < block_lanes) largest = Larger<kType>(largest, ShuffleXor(largest, lanes));
  }
  if constexpr (kType == Dtype::kF32) return largest;
  largest = Larger<kType>(largest, PickBytes<2, 3, 0, 1>(largest, 0));
  return kType == Dtype::kBf16 ? largest << 16 : __float_as_uint(WidenF16Pair(largest).x);
}

}  // namespace mxq::gpu
