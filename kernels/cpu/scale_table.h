// What the SIMD loops need to know of a scale, worked out ahead.
//
// Scaling a normal number into another normal number only moves its exponent, so nearly all of the
// work is one addition in 16-bit integer lanes. A block with any other number takes an fp32 path.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/types.h"

namespace mxq::cpu {

// A value's key is the top half of its fp32 bits, with the lowest bit set if any below it is. A key
// rounds to FP8 and gives a scale just as its value does, in half as many SIMD lanes.
inline constexpr int kKeyMantissaBits = 7;
inline constexpr int16_t kKeyMagnitude = 0x7FFF;

template <int kSize>
struct ScaleTable {
  // What encoding takes from a key, less what rounds it, or what decoding adds to a widened code.
  int16_t rebias[kSize];
  // Rounded codes up to `zero_until` are zero. Those after it up to `unsure_until` need the fp32
  // path.
  int8_t zero_until[kSize];
  int8_t unsure_until[kSize];
  // To be decoded or measured, so do nonzero magnitudes up to `subnormal_until`, and those past
  // `finite_until`.
  int16_t subnormal_until[kSize];
  int16_t finite_until[kSize];
  float inverse[kSize];
  float value[kSize];

  // One entry of a decoding table.
  template <int kOtherSize>
  void CopyDecoding(int index, const ScaleTable<kOtherSize>& other, int other_index) {
    rebias[index] = other.rebias[other_index];
    subnormal_until[index] = other.subnormal_until[other_index];
    finite_until[index] = other.finite_until[other_index];
    value[index] = other.value[other_index];
  }
};

using EveryScale = ScaleTable<256>;

constexpr int MantissaBitsOf(Dtype half) { return half == Dtype::kF16 ? 10 : 7; }

// Encoding tables come from TabulateEncoding. Decoding to fp32 has no 16-bit path, and reads only
// `value`.
const EveryScale& DecodingTable(Element element, Dtype dtype);

}  // namespace mxq::cpu
