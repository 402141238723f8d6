// From 32 values to their scale and their codes.

// Highway includes this once for each instruction set.
#if defined(MXQ_ENCODE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_ENCODE_INL_H
#undef MXQ_ENCODE_INL_H
#else
#define MXQ_ENCODE_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

template <DType kType>
HWY_INLINE Keys LoadMagnitudes(const Stored<kType>* from) {
  return hn::And(LoadKeys<kType>(from), hn::Set(KeyTag(), kKeyMagnitude));
}

// The key of a block's largest magnitude. As integers, NaN and Inf are larger than any number.
template <DType kType>
HWY_INLINE int16_t LargestKey(const Stored<kType>* block) {
  Keys largest = LoadMagnitudes<kType>(block);
  for (int i = kKeyLanes; i < kBlockSize; i += kKeyLanes) {
    largest = hn::Max(largest, LoadMagnitudes<kType>(block + i));
  }
  // The upper key of each pair decides a 32-bit comparison.
  const Keys pairs =
      hn::Max(largest, hn::BitCast(KeyTag(), hn::ShiftLeft<16>(hn::BitCast(IntTag(), largest))));
  return hn::GetLane(hn::MaxOfLanes(IntTag(), hn::BitCast(IntTag(), pairs))) >> 16;
}

HWY_INLINE uint32_t ScaleOfKey(const ScaleFormula& formula, int16_t key) {
  return formula(static_cast<uint32_t>(key) << 16);
}

template <DType kType>
class Encoder {
 public:
  explicit Encoder(const ElementFormat& format)
      : format_(format),
        largest_(
            hn::Set(KeyTag(), format.largest_code << (kKeyMantissaBits - format.mantissa_bits))),
        to_upper_byte_(hn::Set(KeyTag(), 2 << format.mantissa_bits)) {}

  // `scales` is a OneScale or a ColumnScales.
  template <typename Scales>
  HWY_INLINE void Encode(const Stored<kType>* block, const Scales& scales, uint8_t* codes) const {
    const hn::Repartition<uint8_t, KeyTag> bytes;
    Keys unsure = hn::Zero(KeyTag());
    for (int i = 0; i < kBlockSize; i += 2 * kKeyLanes) {
      const auto low = hn::BitCast(bytes, EncodeKeys(block, scales, i, unsure));
      const auto high = hn::BitCast(bytes, EncodeKeys(block, scales, i + kKeyLanes, unsure));
      hn::StoreU(hn::ConcatOdd(bytes, high, low), bytes, codes + i);
    }
    // One Gaussian block in 400 has a subnormal code.
    if (HWY_UNLIKELY(!hn::AllFalse(bytes, hn::MaskFromVec(hn::BitCast(bytes, unsure))))) {
      EncodeFloats(block, scales, format_, codes);
    }
  }

 private:
  // Gives normal and zero codes in each lane's upper byte, and marks any other lane in `unsure`.
  template <typename Scales>
  HWY_INLINE Keys EncodeKeys(const Stored<kType>* block, const Scales& scales, int lane,
                             Keys& unsure) const {
    const KeyTag tag;
    const hn::RebindToUnsigned<KeyTag> unsigned_tag;
    const Keys keys = LoadKeys<kType>(block + lane);
    const Keys magnitudes = hn::And(keys, hn::Set(tag, kKeyMagnitude));
    const auto nonzero = hn::Gt(magnitudes, scales.Get(tag, scales.table.zero_until, lane));
    const auto normal = hn::Gt(magnitudes, scales.Get(tag, scales.table.subnormal_until, lane));
    unsure = hn::Or(unsure, hn::VecFromMask(tag, hn::AndNot(normal, nonzero)));

    const Keys rebias = scales.Get(tag, scales.table.rebias, lane);
    const Keys scaled = hn::BitCast(tag, hn::SaturatedSub(hn::BitCast(unsigned_tag, magnitudes),
                                                          hn::BitCast(unsigned_tag, rebias)));
    const Keys exact = hn::Mul(hn::Min(scaled, largest_), to_upper_byte_);
    const Keys is_odd = hn::And(hn::ShiftRight<8>(exact), hn::Set(tag, 1));
    const Keys rounded = hn::Add(hn::Add(exact, hn::Set(tag, 0x7F)), is_odd);
    return hn::Or(rounded, hn::Xor(keys, magnitudes));
  }

  // Right for every value, at a third of the speed.
  template <typename Scales>
  static HWY_NOINLINE void EncodeFloats(const Stored<kType>* block, Scales scales,
                                        ElementFormat format, uint8_t* codes) {
    for (int i = 0; i < kBlockSize; i += kFloatLanes) {
      const Floats values = LoadFloats<kType>(block + i);
      const Floats inverse = scales.Get(FloatTag(), scales.table.inverse, i);
      const Floats scaled = hn::Min(hn::Mul(hn::Abs(values), inverse), SplatFloat(format.largest));
      const Ints signs = hn::And(hn::ShiftRight<24>(BitsOf(values)), Splat(0x80));
      const Ints finite = hn::Or(SmallFloat::Of(format).Encode(scaled), signs);
      StoreInts(hn::IfThenElse(IntMask(hn::IsNaN(inverse)), Splat(format.nan_code), finite),
                codes + i);
    }
  }

  ElementFormat format_;
  Keys largest_;
  Keys to_upper_byte_;
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
