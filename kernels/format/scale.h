// E8M0 scales: how one is chosen, and what it means.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/types.h"

namespace mxq {

// The scale of a block that holds a NaN or an Inf.
inline constexpr uint32_t kNanScale = 255;

// Every rule takes the exponent of the block's largest magnitude after adding a constant to its
// fp32 bits. The constant sets the mantissa at which the exponent steps up.
MXQ_HOST_DEVICE constexpr uint32_t AddendOf(ScaleRule rule, const ElementFormat& format) {
  const int spare_bits = kF32MantissaBits - format.mantissa_bits;
  switch (rule) {
    case ScaleRule::kRceil:  // Above the mantissa of the largest element.
      return ~(uint32_t{format.largest_code} << spare_bits) & 0x7FFFFF;
    case ScaleRule::kCeil:
      return 0x7FFFFF;
    case ScaleRule::kEven:
      return 1U << (spare_bits - 1);
    case ScaleRule::kCompressedTensors:
      return 0x200000;
    default:
      return 0;
  }
}

struct ScaleFormula {
  uint32_t addend;
  int emax;

  // `amax_bits` are the fp32 bits of a block's largest magnitude, NaN counting as the largest.
  MXQ_HOST_DEVICE constexpr uint32_t operator()(uint32_t amax_bits) const {
    if (amax_bits >= kF32InfBits) return kNanScale;
    const int scale = static_cast<int>((amax_bits + addend) >> kF32MantissaBits) - emax;
    return scale < 0 ? 0 : scale;
  }
};

MXQ_HOST_DEVICE constexpr ScaleFormula FormulaOf(ScaleRule rule, const ElementFormat& format) {
  return {.addend = AddendOf(rule, format), .emax = format.emax};
}

// The fp32 bits of 2^(scale - 127), which is subnormal for scale 0.
MXQ_HOST_DEVICE constexpr uint32_t ScaleBits(uint32_t scale) {
  if (scale == kNanScale) return kF32NanBits;
  return scale == 0 ? 1U << (kF32MantissaBits - 1) : scale << kF32MantissaBits;
}

// The fp32 bits of 2^(127 - scale), for a scale that a ScaleFormula gave.
MXQ_HOST_DEVICE constexpr uint32_t InverseScaleBits(uint32_t scale) {
  return scale == kNanScale ? kF32NanBits : (2 * kF32Bias - scale) << kF32MantissaBits;
}

}  // namespace mxq
