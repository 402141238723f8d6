// How the FP4 formats choose a block's scale byte.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/float_scale.h"

namespace mxq {

// A search sums squared errors in runs of this many values, first to last, and the runs in pairs.
inline constexpr int kSearchRun = 8;

// To win, a scale must have less than this share of the first one's error. That is a wider margin
// than rounding can open in those sums, so no block gets worse.
inline constexpr float kSearchMargin = 1 - 0x1p-16F;

// The scales that a search tries, around the first one.
struct SearchRange {
  MXQ_HOST_DEVICE constexpr int Clamp(int scale) const {
    return scale < least ? least : (scale > most ? most : scale);
  }

  int below;
  int above;
  int least;
  int most;
};

class Fp4Scaler {
 public:
  constexpr Fp4Scaler(ScaleType type, ScaleRule rule, bool has_weights = false)
      : type_(type),
        searches_(rule == ScaleRule::kSearch),
        has_weights_(has_weights),
        formula_(FormulaOf(searches_ ? ScaleRule::kRceil : rule, E2M1())) {}

  // The same for one group. A tensor scale that is out of range makes all of its blocks NaN.
  MXQ_HOST_DEVICE constexpr Fp4Scaler Under(float tensor_scale) const {
    Fp4Scaler scaler = *this;
    scaler.tensor_scale_ = IsTensorScale(tensor_scale) ? tensor_scale : F32Nan();
    return scaler;
  }

  // The same again, in a way that tells the compiler its type.
  MXQ_HOST_DEVICE constexpr Fp4Scaler As(ScaleType type) const {
    Fp4Scaler scaler = *this;
    scaler.type_ = type;
    return scaler;
  }

  MXQ_HOST_DEVICE constexpr bool is_nvfp4() const { return type_ == ScaleType::kE4M3; }
  MXQ_HOST_DEVICE constexpr bool searches() const { return searches_; }
  MXQ_HOST_DEVICE constexpr int block_cols() const { return is_nvfp4() ? 16 : kBlockSize; }
  MXQ_HOST_DEVICE constexpr uint32_t nan_scale() const { return is_nvfp4() ? 0x7F : kNanScale; }

  MXQ_HOST_DEVICE constexpr SearchRange range() const {
    if (!is_nvfp4()) return {2, 1, 0, 253};
    // A value that counts for little is worth clipping.
    return has_weights_ ? SearchRange{8, 7, 0x08, 0x7E} : SearchRange{2, 6, 0x08, 0x7E};
  }

  // The rule's scale, or the one that a search starts from. `amax_bits` are as in ScaleFormula.
  MXQ_HOST_DEVICE constexpr uint32_t First(uint32_t amax_bits) const {
    if (!is_nvfp4()) return formula_(amax_bits);
    const uint32_t bits = F32Bits(F32FromBits(amax_bits) / E2M1().largest / tensor_scale_);
    const int code = static_cast<int>((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
    const bool is_nan = (amax_bits >= kF32InfBits) | (F32Bits(tensor_scale_) == kF32NanBits);
    return is_nan ? nan_scale() : range().Clamp(code);
  }

  MXQ_HOST_DEVICE constexpr ScaleFactors FactorsOf(uint32_t scale) const {
    return {
        is_nvfp4() ? 1 / tensor_scale_ / DecodeE4M3(scale) : F32FromBits(InverseScaleBits(scale)),
        FactorOf(type_, scale, tensor_scale_)};
  }

 private:
  ScaleType type_;
  bool searches_;
  bool has_weights_;
  ScaleFormula formula_;
  float tensor_scale_ = 1;
};

}  // namespace mxq
