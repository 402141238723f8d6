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

  // All ones in each byte of a word of codes that has the NaN scale.
  MXQ_DEVICE uint32_t NanBytes(int word) const {
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes |= at[4 * word + i] == kNanScale ? 0xFFU << 8 * i : 0;
    return bytes;
  }
};

// The inverse of the NaN scale is NaN, which makes all of its block NaN.
template <Dtype kType, typename Codec>
MXQ_DEVICE Codes Encode(const ElementFormat& format, Floats values, const Scales& scales) {
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) values.at[i] *= scales.inverse(i);
  Codes codes = Codec::template Encode<kType>(format, values);
  if constexpr (!Codec::kEncodesNan) {
#pragma unroll
    for (int i = 0; i < kLaneValues / 4; ++i) {
      const uint32_t nan = scales.NanBytes(i);
      codes.word[i] = (codes.word[i] & ~nan) | (format.nan_code * 0x01010101U & nan);
    }
  }
  return codes;
}

}  // namespace mxq::gpu
