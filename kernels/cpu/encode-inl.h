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

// Fills `count` entries, in whole blocks, for encoding under `scales`.
template <int kSize>
void TabulateEncoding(const ElementFormat format, const uint8_t* scales, int count,
                      ScaleTable<kSize>& table) {
  const auto splat = [](int value) HWY_ATTR { return hn::Set(KeyTag(), value); };
  const auto store_bytes = [](Keys entries, int8_t* to) HWY_ATTR {
    const hn::Rebind<int8_t, KeyTag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, entries), narrow, to);
  };
  const int binade = 1 << format.mantissa_bits;
  const int under_half_step = (1 << (DroppedKeyBits(format) - 1)) - 1;
  for (int i = 0; i < RoundUp(count, kBlockSize); i += kKeyLanes) {
    const Keys wide = hn::PromoteTo(KeyTag(), hn::LoadU(hn::Rebind<uint8_t, KeyTag>(), scales + i));
    const Keys shift = hn::Sub(wide, splat(format.bias));
    const Keys rebias = hn::Sub(hn::ShiftLeft<kKeyMantissaBits>(shift), splat(under_half_step));
    // Under a tiny scale, a subnormal value can have a nonzero code. There a rebias of one rounds
    // zero alone to -1, and all else is unsure. Under a NaN, so is zero.
    const auto is_nan = hn::Eq(wide, splat(kNanScale));
    const auto is_usual = hn::AndNot(is_nan, hn::Gt(shift, splat(format.mantissa_bits)));
    hn::StoreU(hn::IfThenElse(is_usual, rebias, splat(1)), KeyTag(), table.rebias + i);
    store_bytes(hn::IfThenElse(is_usual, splat(-format.mantissa_bits * binade - 1),
                               hn::IfThenElse(is_nan, splat(-2), splat(-1))),
                table.zero_until + i);
    store_bytes(hn::IfThenElse(is_usual, splat(binade - 1), splat(INT8_MAX)),
                table.unsure_until + i);
  }
  for (int i = 0; i < RoundUp(count, kBlockSize); i += kFloatLanes) {
    const Ints wide = LoadInts(scales + i);
    const Ints inverse = hn::Sub(Splat(InverseScaleBits(0)), hn::ShiftLeft<kF32MantissaBits>(wide));
    hn::StoreU(FactorOf(wide, inverse), FloatTag(), table.inverse + i);
  }
}

template <Dtype kType>
class Encoder {
 public:
  explicit Encoder(const ElementFormat& format)
      : format_(format),
        largest_(hn::Set(ByteTag(), format.largest_code)),
        sign_of_zero_(hn::Set(ByteTag(), format.has_negative_zero() ? INT8_MIN : 0)) {}

  // `block` is at `col` of `keys`. `scales` is a OneScale or a ColumnScales.
  template <typename Scales>
  HWY_INLINE void Encode(const Stored<kType>* block, const KeyRow& keys, int64_t col,
                         const Scales& scales, uint8_t* codes) const {
    const ByteTag bytes;
    Bytes unsure = hn::Zero(bytes);
    for (int lane = 0; lane < kBlockSize; lane += kByteLanes) {
      const Bytes rounded = Narrow(Round(keys.magnitudes(col), scales, lane),
                                   Round(keys.magnitudes(col), scales, lane + kKeyLanes));
      const auto nonzero = hn::Gt(rounded, scales.Get(bytes, scales.table.zero_until, lane));
      const auto normal = hn::Gt(rounded, scales.Get(bytes, scales.table.unsure_until, lane));
      unsure = hn::Or(unsure, hn::VecFromMask(bytes, hn::AndNot(normal, nonzero)));
      const Bytes signs = hn::Load(bytes, keys.signs(col + lane));
      hn::StoreU(hn::IfThenElse(normal, hn::Or(hn::Min(rounded, largest_), signs),
                                hn::And(signs, sign_of_zero_)),
                 bytes, reinterpret_cast<int8_t*>(codes + lane));
    }
    // One Gaussian block in 400 has a subnormal code.
    if (HWY_UNLIKELY(!NoneMarked(unsure))) EncodeFloats(block, scales, format_, codes);
  }

 private:
  // The code that must become 0: that of -0, if the type has no such value.
  static uint8_t LostZero(const ElementFormat& format) {
    return format.has_negative_zero() ? 0 : kCodeSignBit;
  }

  // The magnitudes of codes, as if the element's exponent had no bounds.
  template <typename Scales>
  HWY_INLINE Keys Round(const int16_t* magnitudes, const Scales& scales, int lane) const {
    const Keys rebias = scales.Get(KeyTag(), scales.table.rebias, lane);
    return hn::ShiftRightSame(hn::Sub(hn::Load(KeyTag(), magnitudes + lane), rebias),
                              DroppedKeyBits(format_));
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
  Bytes largest_;
  Bytes sign_of_zero_;
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
