// From 32 values to their codes.

// Highway includes this once for each instruction set.
#if defined(MXQ_ENCODE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_ENCODE_INL_H
#undef MXQ_ENCODE_INL_H
#else
#define MXQ_ENCODE_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Fills a vector of entries, from `index` on, for encoding under `scales`.
template <int kSize>
HWY_INLINE void TabulateEncoding(const ElementFormat& format, Ints scales, int index,
                                 ScaleTable<kSize>& table) {
  constexpr int kBinade = 1 << kKeyMantissaBits;
  const auto is_nan = hn::Eq(scales, Splat(kNanScale));
  // Under a scale below the bias, even a subnormal value can have a normal code.
  const auto needs_floats = hn::Or(is_nan, hn::Lt(scales, Splat(format.bias)));
  const Ints rebias = hn::IfThenZeroElse(
      needs_floats, hn::ShiftLeft<kKeyMantissaBits>(hn::Sub(scales, Splat(format.bias))));
  const Ints zero_until = hn::Max(hn::Sub(rebias, Splat(format.mantissa_bits * kBinade)), Splat(0));
  StoreInts(rebias, table.rebias + index);
  StoreInts(hn::IfThenElse(is_nan, Splat(-1), zero_until), table.zero_until + index);
  StoreInts(hn::IfThenElse(needs_floats, Splat(kKeyMagnitude), hn::Add(rebias, Splat(kBinade - 1))),
            table.subnormal_until + index);

  // For the error meter: the largest key that is not clipped. It is below all but zero's under a
  // scale so far from one that the squares of values, or of their errors, would not fit fp32.
  constexpr int kLeastOrdinary = kF32Bias - 38;
  constexpr int kMostOrdinary = kF32Bias + 38;
  const auto ordinary = hn::And(hn::Gt(scales, Splat(kLeastOrdinary + format.bias - 2)),
                                hn::Lt(scales, Splat(kMostOrdinary)));
  const Ints largest = Splat(format.largest_code << (kKeyMantissaBits - format.mantissa_bits));
  StoreInts(
      hn::IfThenElse(is_nan, Splat(-1), hn::IfThenElseZero(ordinary, hn::Add(rebias, largest))),
      table.finite_until + index);

  const auto store_factor = [&](Ints bits, float* field) HWY_ATTR {
    hn::StoreU(FromBits(hn::IfThenElse(is_nan, Splat(kF32NanBits), bits)), FloatTag(),
               field + index);
  };
  const Ints exponents = hn::ShiftLeft<kF32MantissaBits>(scales);
  store_factor(hn::Max(exponents, Splat(ScaleBits(0))), table.value);
  store_factor(hn::Sub(Splat(InverseScaleBits(0)), exponents), table.inverse);
}

template <Dtype kType>
class Encoder {
 public:
  explicit Encoder(const ElementFormat& format)
      : format_(format),
        largest_(
            hn::Set(KeyTag(), format.largest_code << (kKeyMantissaBits - format.mantissa_bits))),
        to_upper_byte_(hn::Set(KeyTag(), 2 << format.mantissa_bits)),
        lost_zero_(hn::Set(ByteTag(), LostZero(format))) {}

  // `scales` is a OneScale or a ColumnScales.
  template <typename Scales>
  HWY_INLINE void Encode(const Stored<kType>* block, const int16_t* keys, const Scales& scales,
                         uint8_t* codes) const {
    const ByteTag bytes;
    Keys unsure = hn::Zero(KeyTag());
    for (int lane = 0; lane < kBlockSize; lane += 2 * kKeyLanes) {
      const Keys low = EncodeKeys(keys, scales, lane, unsure);
      const Keys high = EncodeKeys(keys, scales, lane + kKeyLanes, unsure);
      const auto both = hn::ConcatOdd(bytes, hn::BitCast(bytes, high), hn::BitCast(bytes, low));
      hn::StoreU(hn::IfThenZeroElse(hn::Eq(both, lost_zero_), both), bytes, codes + lane);
    }
    // One Gaussian block in 400 has a subnormal code.
    if (HWY_UNLIKELY(!NoneMarked(unsure))) EncodeFloats(block, scales, format_, codes);
  }

 private:
  using ByteTag = hn::Repartition<uint8_t, KeyTag>;

  // The code that must become 0: that of -0, if the type has no such value.
  static uint8_t LostZero(const ElementFormat& format) {
    return format.has_negative_zero() ? 0 : kCodeSignBit;
  }

  // Gives normal and zero codes in each lane's upper byte, and marks any other lane in `unsure`.
  template <typename Scales>
  HWY_INLINE Keys EncodeKeys(const int16_t* block, const Scales& scales, int lane,
                             Keys& unsure) const {
    const KeyTag tag;
    const hn::RebindToUnsigned<KeyTag> unsigned_tag;
    const Keys keys = hn::Load(tag, block + lane);
    const Keys magnitudes = MagnitudesOf(keys);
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
      const Ints signs = hn::And(hn::ShiftRight<24>(BitsOf(values)), Splat(kCodeSignBit));
      const Ints code = hn::Or(SmallFloat::Of(format).Encode(scaled), signs);
      const Ints finite = hn::IfThenZeroElse(hn::Eq(code, Splat(LostZero(format))), code);
      StoreInts(hn::IfThenElse(IntMask(hn::IsNaN(inverse)), Splat(format.nan_code), finite),
                codes + i);
    }
  }

  ElementFormat format_;
  Keys largest_;
  Keys to_upper_byte_;
  hn::Vec<ByteTag> lost_zero_;
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
