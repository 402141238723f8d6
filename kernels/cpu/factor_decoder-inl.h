// From a row of codes to its values, under any scales.

// Highway includes this once for each instruction set.
#if defined(MXQ_FACTOR_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_FACTOR_DECODER_INL_H
#undef MXQ_FACTOR_DECODER_INL_H
#else
#define MXQ_FACTOR_DECODER_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "mxq/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// A product is NaN if its factor is, and else it saturates.
template <Dtype kType>
HWY_INLINE void StoreProducts(Floats elements, float factor, Stored<kType>* to) {
  const Floats products = hn::Mul(elements, SplatFloat(factor));
  const Floats largest = SplatFloat(LargestFinite(kType));
  StoreFloats<kType>(hn::IfThenElse(hn::Gt(hn::Abs(products), largest),
                                    hn::CopySignToAbs(largest, products), products),
                     to);
}

template <int kSignBit>
HWY_INLINE Floats DecodeFinite(const ElementFormat& format, Ints codes) {
  const Ints magnitudes = hn::And(codes, Splat((1 << kSignBit) - 1));
  return hn::CopySignToAbs(SmallFloat::Of(format).DecodeFinite(magnitudes),
                           FromBits(hn::ShiftLeft<31 - kSignBit>(codes)));
}

// `factor_at(col)` is asked for every 16th column of the `count`.
template <Dtype kType, typename FactorAt>
HWY_INLINE void DecodeFp4Row(const uint8_t* codes, int count, const FactorAt& factor_at,
                             Stored<kType>* values) {
  constexpr int kRun = 16;
  const auto decode = [](const uint8_t* in, float factor, Stored<kType>* out) HWY_ATTR {
    const hn::RebindToUnsigned<IntTag> words;
    const auto shifts = hn::ShiftLeft<2>(hn::Iota(words, 0));
    for (int i = 0; i < kRun; i += kFloatLanes) {
      uint32_t word = 0;
      std::memcpy(&word, in + i / 2, kFloatLanes / 2);
      const Ints nibbles = hn::BitCast(IntTag(), hn::Shr(hn::Set(words, word), shifts));
      StoreProducts<kType>(DecodeFinite<3>(E2M1(), nibbles), factor, out + i);
    }
  };
  int col = 0;
  for (; col + kRun <= count; col += kRun) decode(codes + col / 2, factor_at(col), values + col);
  if (col == count) return;
  uint8_t last_codes[kRun / 2] = {};
  Stored<kType> last_values[kRun];
  std::copy(codes + col / 2, codes + CeilDiv(count, 2), last_codes);
  decode(last_codes, factor_at(col), last_values);
  std::copy_n(last_values, count - col, values + col);
}

// Likewise, for every 32nd.
template <Dtype kType, typename FactorAt>
HWY_INLINE void DecodeE4M3Row(const uint8_t* codes, int count, const FactorAt& factor_at,
                              Stored<kType>* values) {
  static constexpr ElementFormat kFormat = FormatOf(Element::kE4M3);
  MapBlocks(codes, count, values, [&](const uint8_t* in, Stored<kType>* out, int64_t col) HWY_ATTR {
    const float factor = factor_at(col);
    for (int i = 0; i < kBlockSize; i += kFloatLanes) {
      const Ints wide = LoadInts(in + i);
      const auto is_nan = hn::Eq(hn::And(wide, Splat(0x7F)), Splat(kFormat.nan_code));
      const Ints bits = BitsOf(DecodeFinite<7>(kFormat, wide));
      StoreProducts<kType>(FromBits(hn::IfThenElse(is_nan, Splat(kF32NanBits), bits)), factor,
                           out + i);
    }
  });
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
