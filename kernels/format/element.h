// The FP8 element types as data, and the limits of the types that they decode to.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/types.h"

namespace mxq {

inline constexpr uint32_t kF32SignBit = 0x80000000;
inline constexpr uint32_t kF32InfBits = 0x7F800000;
inline constexpr uint32_t kF32NanBits = 0x7FFFFFFF;
inline constexpr int kF32MantissaBits = 23;
inline constexpr int kF32Bias = 127;

struct ElementFormat {
  int mantissa_bits;
  int bias;
  int emax;  // The exponent of the largest finite value.
  float largest;
  uint8_t largest_code;
  uint8_t nan_code;
  bool has_inf;  // If so, Inf is the code after the largest.
};

MXQ_HOST_DEVICE constexpr ElementFormat FormatOf(Element element) {
  if (element == Element::kE4M3) {
    return {.mantissa_bits = 3,
            .bias = 7,
            .emax = 8,
            .largest = 448.0F,
            .largest_code = 0x7E,
            .nan_code = 0x7F,
            .has_inf = false};
  }
  return {.mantissa_bits = 2,
          .bias = 15,
          .emax = 15,
          .largest = 57344.0F,
          .largest_code = 0x7B,
          .nan_code = 0x7F,
          .has_inf = true};
}

// Where dequantized values saturate.
MXQ_HOST_DEVICE constexpr float LargestFinite(DType dtype) {
  if (dtype == DType::kBf16) return 0x1.FEp127F;
  return dtype == DType::kF16 ? 65504.0F : 0x1.FFFFFEp127F;
}

}  // namespace mxq
