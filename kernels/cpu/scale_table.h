// What the SIMD loops need to know of a scale, worked out ahead.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/scale.h"

namespace mxq::cpu {

// A value's key is the top half of its fp32 bits, with the lowest bit set if any below it is. A key
// rounds to FP8 and gives a scale just as its value does, in half as many SIMD lanes.
inline constexpr int kKeyMantissaBits = 7;
inline constexpr int16_t kKeyMagnitude = 0x7FFF;

template <int kSize>
struct ScaleTable {
  // Subtracting this from a key's magnitude scales it and gives its exponent the element's bias.
  int16_t rebias[kSize];
  // That fails for magnitudes in (zero_until, subnormal_until], which take the fp32 path.
  int16_t zero_until[kSize];
  int16_t subnormal_until[kSize];
  float inverse[kSize];
  float value[kSize];

  template <int kOtherSize>
  void Copy(int index, const ScaleTable<kOtherSize>& other, int other_index) {
    rebias[index] = other.rebias[other_index];
    zero_until[index] = other.zero_until[other_index];
    subnormal_until[index] = other.subnormal_until[other_index];
    inverse[index] = other.inverse[other_index];
    value[index] = other.value[other_index];
  }
};

using EveryScale = ScaleTable<256>;

constexpr EveryScale TabulateScales(const ElementFormat& format) {
  constexpr int kBinade = 1 << kKeyMantissaBits;
  EveryScale table{};
  for (int scale = 0; scale < 256; ++scale) {
    table.inverse[scale] = std::bit_cast<float>(InverseScaleBits(scale));
    table.value[scale] = std::bit_cast<float>(ScaleBits(scale));
    if (scale == kNanScale || scale < format.bias) {
      // All take the fp32 path, but for the zeros of a finite block.
      table.zero_until[scale] = scale == kNanScale ? -1 : 0;
      table.subnormal_until[scale] = kKeyMagnitude;
      continue;
    }
    const int rebias = (scale - format.bias) * kBinade;
    table.rebias[scale] = rebias;
    table.zero_until[scale] = std::max(0, rebias - format.mantissa_bits * kBinade);
    table.subnormal_until[scale] = rebias + kBinade - 1;
  }
  return table;
}

inline const EveryScale& ScalesOf(Element element) {
  static constexpr EveryScale kE4M3 = TabulateScales(FormatOf(Element::kE4M3));
  static constexpr EveryScale kE5M2 = TabulateScales(FormatOf(Element::kE5M2));
  return element == Element::kE4M3 ? kE4M3 : kE5M2;
}

}  // namespace mxq::cpu
