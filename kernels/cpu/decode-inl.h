// From 32 codes to their values.

// Highway includes this once for each instruction set.
#if defined(MXQ_DECODE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_DECODE_INL_H
#undef MXQ_DECODE_INL_H
#else
#define MXQ_DECODE_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

template <Dtype kType>
class Decoder {
 public:
  explicit Decoder(const ElementFormat& format)
      : element_(SmallFloat::Of(format)),
        widen_(hn::Set(KeyTag(), 1 << (MantissaBitsOf(kType) - format.mantissa_bits))),
        nan_code_(format.nan_code) {}

  // `scales` is a OneScale or a ColumnScales.
  template <typename Scales>
  HWY_INLINE void Decode(const uint8_t* block, const Scales& scales, Stored<kType>* values) const {
    if constexpr (kType != Dtype::kF32) {
      if (HWY_LIKELY(DecodeHalves(block, scales, reinterpret_cast<int16_t*>(values)))) return;
    }
    DecodeFloats(block, scales, values);
  }

 private:
  // False if the block has a value that this does not get right.
  template <typename Scales>
  HWY_INLINE bool DecodeHalves(const uint8_t* block, const Scales& scales, int16_t* halves) const {
    const KeyTag tag;
    Keys unsure = hn::Zero(tag);
    for (int i = 0; i < kBlockSize; i += kKeyLanes) {
      const Keys codes = hn::PromoteTo(tag, hn::LoadU(hn::Rebind<uint8_t, KeyTag>(), block + i));
      const Keys magnitudes = hn::And(codes, hn::Set(tag, 0x7F));
      const auto nonzero = hn::Gt(magnitudes, hn::Zero(tag));
      const auto normal = hn::Gt(magnitudes, scales.Get(tag, scales.table.subnormal_until, i));
      const auto too_large = hn::Gt(magnitudes, scales.Get(tag, scales.table.finite_until, i));
      const auto nonfinite = hn::Or(too_large, hn::Eq(codes, hn::Set(tag, nan_code_)));
      unsure = hn::Or(unsure, hn::VecFromMask(tag, hn::Or(hn::AndNot(normal, nonzero), nonfinite)));

      const Keys scaled =
          hn::Add(hn::Mul(magnitudes, widen_), scales.Get(tag, scales.table.rebias, i));
      const Keys signs = hn::ShiftLeft<8>(hn::Xor(codes, magnitudes));
      hn::StoreU(hn::Or(hn::IfThenElseZero(nonzero, scaled), signs), tag, halves + i);
    }
    return NoneMarked(unsure);
  }

  // The product of an element and a scale is exact in fp32, unless it overflows.
  template <typename Scales>
  HWY_INLINE void DecodeFloats(const uint8_t* block, const Scales& scales,
                               Stored<kType>* values) const {
    for (int i = 0; i < kBlockSize; i += kFloatLanes) {
      const Ints codes = LoadInts(block + i);
      const Ints magnitudes = hn::And(codes, Splat(0x7F));
      const Floats scale = scales.Get(FloatTag(), scales.table.value, i);
      const Floats finite = hn::Min(hn::Mul(element_.DecodeFinite(magnitudes), scale),
                                    SplatFloat(LargestFinite(kType)));
      const auto nonfinite =
          hn::Or(hn::Gt(magnitudes, Splat(element_.largest_code)), hn::Eq(codes, Splat(nan_code_)));
      const Ints bits =
          hn::IfThenElse(nonfinite, element_.DecodeNonfinite(magnitudes), BitsOf(finite));
      const Ints signs = hn::ShiftLeft<24>(hn::Xor(codes, magnitudes));
      StoreFloats<kType>(hn::IfThenElse(hn::IsNaN(scale), scale, FromBits(hn::Or(bits, signs))),
                         values + i);
    }
  }

  SmallFloat element_;
  Keys widen_;
  int16_t nan_code_;
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
