// From one thread's eight values to their codes.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// A scale as 2^(127 - byte), which is what values are multiplied by, or as NaN.
struct Scale {
  // As `formula` gives it, in fewer instructions. `largest` is fp32 bits with any sign.
  static MXQ_DEVICE Scale For(const ScaleFormula& formula, uint32_t largest) {
    const uint32_t emax = formula.emax << kF32MantissaBits;
    const uint32_t exponent = max((largest + formula.addend) & kF32InfBits, emax);
    return {
        fmaf(__uint_as_float(largest), 0, __uint_as_float(InverseScaleBits(0) + emax - exponent))};
  }

  MXQ_DEVICE bool is_nan() const { return isnan(inverse); }
  MXQ_DEVICE uint8_t byte() const {
    return 2 * kF32Bias - (__float_as_uint(inverse) >> kF32MantissaBits);
  }

  float inverse;
};

// That of each of a thread's values. Rowwise they are all one, which the compiler sees.
struct Scales {
  Scale at[kLaneValues];

  static MXQ_DEVICE Scales Same(Scale scale) {
    Scales scales;
#pragma unroll
    for (Scale& each : scales.at) each = scale;
    return scales;
  }

  MXQ_DEVICE Codes Bytes() const {
    Codes bytes = {};
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) bytes.word[i / 4] |= uint32_t{at[i].byte()} << i % 4 * 8;
    return bytes;
  }

  // All ones in each byte of a word of codes that has the NaN scale.
  MXQ_DEVICE uint32_t NanBytes(int word) const {
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes |= at[4 * word + i].is_nan() ? 0xFFU << 8 * i : 0;
    return bytes;
  }
};

// The inverse of the NaN scale is NaN, which makes all of its block NaN.
template <Dtype kType, typename Codec>
MXQ_DEVICE Codes Encode(const ElementFormat& format, Floats values, const Scales& scales) {
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) values.at[i] *= scales.at[i].inverse;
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
