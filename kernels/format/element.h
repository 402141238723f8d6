// The element types as data, and the limits of the types that they decode to.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/types.h"

namespace mxq {

inline constexpr uint32_t kF32InfBits = 0x7F800000;
inline constexpr uint32_t kF32NanBits = 0x7FFFFFFF;
inline constexpr int kF32MantissaBits = 23;
inline constexpr int kF32Bias = 127;

MXQ_HOST_DEVICE constexpr uint32_t F32Bits(float value) {
  return __builtin_bit_cast(uint32_t, value);
}
MXQ_HOST_DEVICE constexpr float F32FromBits(uint32_t bits) {
  return __builtin_bit_cast(float, bits);
}

inline constexpr uint8_t kCodeSignBit = 0x80;

struct ElementFormat {
  int mantissa_bits;
  int bias;
  int emax;  // The exponent of the largest finite value.
  float largest;
  uint8_t largest_code;
  uint8_t nan_code;
  bool has_inf;  // If so, Inf is the code after the largest.

  // The FNUZ types spend its code on their only NaN.
  MXQ_HOST_DEVICE constexpr bool has_negative_zero() const { return nan_code != kCodeSignBit; }
};

MXQ_HOST_DEVICE constexpr ElementFormat FormatOf(Element element) {
  // clang-format off
  switch (element) {  //              mantissa bias emax  largest  code  NaN   Inf
    case Element::kE4M3:     return {3,       7,   8,    448.0F,  0x7E, 0x7F, false};
    case Element::kE5M2:     return {2,       15,  15, 57344.0F,  0x7B, 0x7F, true};
    case Element::kE4M3Fnuz: return {3,       8,   7,    240.0F,  0x7F, 0x80, false};
    case Element::kE5M2Fnuz: return {2,       16,  15, 57344.0F,  0x7F, 0x80, false};
  }
  // clang-format on
  return {};
}

// FP4's only type. It has no NaN, and its sign is bit 3.
MXQ_HOST_DEVICE constexpr ElementFormat E2M1() { return {1, 1, 2, 6.0F, 0x7, 0, false}; }

// Where dequantized values saturate.
MXQ_HOST_DEVICE constexpr float LargestFinite(Dtype dtype) {
  if (dtype == Dtype::kBf16) return 0x1.FEp127F;
  return dtype == Dtype::kF16 ? 65504.0F : 0x1.FFFFFEp127F;
}

}  // namespace mxq
