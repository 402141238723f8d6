// From one thread's eight values to their codes.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// The scale byte of each of a thread's values. Rowwise they are all one, which the compiler sees.
struct Scales {
  uint32_t at[kLaneValues];

  static MXQ_DEVICE Scales Same(uint32_t scale) {
    Scales scales;
#pragma unroll
    for (uint32_t& each : scales.at) each = scale;
    return scales;
  }

  MXQ_DEVICE float value(int i) const { return __uint_as_float(ScaleBits(at[i])); }
  MXQ_DEVICE float inverse(int i) const { return __uint_as_float(InverseScaleBits(at[i])); }
};

template <Element kElement>
MXQ_DEVICE Codes EncodeAs(const Floats& scaled) {
  Codes codes;
#pragma unroll
  for (int i = 0; i < kLaneValues; i += 4) {
    codes.word[i / 4] = EncodePair<kElement>(scaled.at[i], scaled.at[i + 1]) |
                        uint32_t{EncodePair<kElement>(scaled.at[i + 2], scaled.at[i + 3])} << 16;
  }
  return codes;
}

// The inverse of the NaN scale is NaN, which makes all of its block NaN.
MXQ_DEVICE Codes Encode(Element element, Floats values, const Scales& scales) {
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) values.at[i] *= scales.inverse(i);
  return element == Element::kE4M3 ? EncodeAs<Element::kE4M3>(values)
                                   : EncodeAs<Element::kE5M2>(values);
}

}  // namespace mxq::gpu
