// Scales that need be no powers of two, and what a stored scale of any type stands for.
//
// Each operation on floats here is one step of docs/format.md, so none may be fused with another.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"

namespace mxq {

// Between these, neither a scale's inverse nor its product with an e4m3 leaves fp32's normal range.
inline constexpr float kLeastFloatScale = 0x1p-120F;
inline constexpr float kMostTensorScale = 0x1p119F;

MXQ_HOST_DEVICE constexpr float F32Nan() { return F32FromBits(kF32NanBits); }

MXQ_HOST_DEVICE constexpr bool IsTensorScale(float scale) {
  return scale >= kLeastFloatScale && scale <= kMostTensorScale;
}

// NVFP4's, for a group whose largest finite magnitude is `largest`.
MXQ_HOST_DEVICE constexpr float TensorScaleFor(float largest) {
  const float scale = largest / (FormatOf(Element::kE4M3).largest * E2M1().largest);
  return scale < kLeastFloatScale ? 1 : scale;
}

// An FP8 block's scale is rounded up to a bf16 value, and so survives the loaders that cast it to
// one. Under the rule ceil, that is a power of two.
class FloatScaler {
 public:
  constexpr explicit FloatScaler(ScaleRule rule)
      : dropped_(rule == ScaleRule::kCeil ? 0x7FFFFF : 0xFFFF) {}

  // `amax_bits` are as in ScaleFormula.
  MXQ_HOST_DEVICE constexpr float operator()(uint32_t amax_bits) const {
    if (amax_bits >= kF32InfBits) return F32Nan();
    const float scale = F32FromBits(amax_bits) / FormatOf(Element::kE4M3).largest;
    return scale < kLeastFloatScale ? 1 : F32FromBits((F32Bits(scale) + dropped_) & ~dropped_);
  }

 private:
  uint32_t dropped_;
};

MXQ_HOST_DEVICE constexpr float DecodeE4M3(uint32_t code) {
  const uint32_t magnitude = code & 0x7F;
  if (magnitude == FormatOf(Element::kE4M3).nan_code) return F32Nan();
  return F32FromBits((code & kCodeSignBit) << 24 | magnitude << 20) * 0x1p120F;
}

// What a block's elements are multiplied by. `stored` is the bits of its scale.
MXQ_HOST_DEVICE constexpr float FactorOf(ScaleType type, uint32_t stored, float tensor_scale) {
  if (type == ScaleType::kE8M0) return F32FromBits(ScaleBits(stored));
  const uint32_t bits =
      type == ScaleType::kF32 ? stored : F32Bits(DecodeE4M3(stored) * tensor_scale);
  return (bits & kF32InfBits) == kF32InfBits ? F32Nan() : F32FromBits(bits);
}

// What values are multiplied by to become elements, and elements to become values.
struct alignas(8) ScaleFactors {
  float inverse;
  float factor;
};

}  // namespace mxq
