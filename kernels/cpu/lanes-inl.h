// Moving bf16, fp16, fp32 and FP8 in and out of SIMD lanes. Conversions use integer operations,
// because Highway's own truncate or lose Inf and NaN on some instruction sets.

// Highway includes this once for each instruction set.
#if defined(MXQ_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_LANES_INL_H
#undef MXQ_LANES_INL_H
#else
#define MXQ_LANES_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/scale_table.h"
#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/scale.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Half a block at most, so that a block is a whole number of pairs of key vectors.
using KeyTag = hn::CappedTag<int16_t, kBlockSize / 2>;
using FloatTag = hn::Repartition<float, KeyTag>;
using IntTag = hn::Repartition<int32_t, KeyTag>;
using ByteTag = hn::Repartition<int8_t, KeyTag>;
using Keys = hn::Vec<KeyTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Bytes = hn::Vec<ByteTag>;

inline constexpr int kKeyLanes = hn::MaxLanes(KeyTag());
inline constexpr int kFloatLanes = hn::MaxLanes(FloatTag());
inline constexpr int kByteLanes = hn::MaxLanes(ByteTag());

// How a Dtype is held in memory.
template <Dtype kType>
using Stored = std::conditional_t<kType == Dtype::kF32, float, uint16_t>;

// Calls `function` with the Dtype as a constant.
template <typename Function>
HWY_INLINE auto Dispatch(Dtype dtype, const Function& function) {
  if (dtype == Dtype::kBf16) return function(std::integral_constant<Dtype, Dtype::kBf16>());
  if (dtype == Dtype::kF16) return function(std::integral_constant<Dtype, Dtype::kF16>());
  return function(std::integral_constant<Dtype, Dtype::kF32>());
}

HWY_INLINE Ints Splat(uint32_t bits) { return hn::Set(IntTag(), static_cast<int32_t>(bits)); }
HWY_INLINE Floats SplatFloat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints BitsOf(Floats values) { return hn::BitCast(IntTag(), values); }
HWY_INLINE Floats FromBits(Ints bits) { return hn::BitCast(FloatTag(), bits); }
HWY_INLINE auto IntMask(hn::Mask<FloatTag> mask) { return hn::RebindMask(IntTag(), mask); }

// For lanes that are each all zeros or all ones. Bytes are the cheapest to test.
HWY_INLINE bool NoneMarked(Bytes marks) { return hn::AllFalse(ByteTag(), hn::MaskFromVec(marks)); }
HWY_INLINE bool NoneMarked(Keys marks) { return NoneMarked(hn::BitCast(ByteTag(), marks)); }

// Saturates. Highway 1.0 can narrow only one vector at a time, which takes five instructions.
HWY_INLINE Bytes Narrow(Keys low, Keys high) {
#if HWY_TARGET == HWY_AVX2
  return Bytes{_mm256_permute4x64_epi64(_mm256_packs_epi16(low.raw, high.raw), 0b11'01'10'00)};
#else
  const hn::Half<ByteTag> half;
  return hn::Combine(ByteTag(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
#endif
}

template <typename T>
HWY_INLINE Ints LoadInts(const T* from) {
  return hn::PromoteTo(IntTag(), hn::LoadU(hn::Rebind<T, IntTag>(), from));
}

template <typename T>
HWY_INLINE void StoreInts(Ints ints, T* to) {
  const hn::Rebind<T, IntTag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, ints), narrow, to);
}

// The magnitudes of a float type with a narrower exponent than fp32's: fp16 or an FP8.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  int largest_code;
  bool has_inf;

  static constexpr SmallFloat Of(const ElementFormat& format) {
    return {format.mantissa_bits, format.bias, format.largest_code, format.has_inf};
  }

  HWY_INLINE int dropped_bits() const { return kF32MantissaBits - mantissa_bits; }
  HWY_INLINE Ints least_normal() const { return Splat((kF32Bias + 1 - bias) << kF32MantissaBits); }

  // Rounds to nearest even, by adding the power of two whose last bit is one step of this type.
  HWY_INLINE Ints Encode(Floats magnitudes) const {
    const Ints binade = hn::Max(hn::And(BitsOf(magnitudes), Splat(kF32InfBits)), least_normal());
    const Ints big = hn::Add(binade, Splat(dropped_bits() << kF32MantissaBits));
    const Ints steps = hn::Sub(BitsOf(hn::Add(magnitudes, FromBits(big))), big);
    return hn::Add(steps, hn::ShiftRightSame(hn::Sub(binade, least_normal()), dropped_bits()));
  }

  // Reads a subnormal as if it had the least normal exponent, and takes its leading one away again.
  HWY_INLINE Floats DecodeFinite(Ints codes) const {
    const Ints rebiased = hn::Add(hn::ShiftLeftSame(codes, dropped_bits()),
                                  Splat((kF32Bias - bias) << kF32MantissaBits));
    const Floats as_normal = FromBits(rebiased);
    const Floats as_subnormal = hn::Sub(hn::Add(as_normal, as_normal), FromBits(least_normal()));
    return hn::Min(as_normal, as_subnormal);
  }

  // The bits of the Inf or NaN that a code stands for, given that it is one of them.
  HWY_INLINE Ints DecodeNonfinite(Ints codes) const {
    const auto is_inf = hn::Eq(codes, Splat(has_inf ? largest_code + 1 : -1));
    return hn::IfThenElse(is_inf, Splat(kF32InfBits), Splat(kF32NanBits));
  }
};

inline constexpr SmallFloat kF16 = {
    .mantissa_bits = 10, .bias = 15, .largest_code = 0x7BFF, .has_inf = true};

template <Dtype kType>
HWY_INLINE Floats LoadFloats(const Stored<kType>* from) {
  if constexpr (kType == Dtype::kF32) {
    return hn::LoadU(FloatTag(), from);
  } else if constexpr (kType == Dtype::kBf16) {
    return FromBits(hn::ShiftLeft<16>(LoadInts(from)));
  } else if constexpr (HWY_TARGET == HWY_AVX2) {
    const hn::Rebind<uint16_t, FloatTag> halves;
    return hn::PromoteTo(
        FloatTag(), hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), hn::LoadU(halves, from)));
  } else {
    const Ints halves = LoadInts(from);
    const Ints codes = hn::And(halves, Splat(0x7FFF));
    const Ints magnitudes =
        hn::IfThenElse(hn::Gt(codes, Splat(kF16.largest_code)), kF16.DecodeNonfinite(codes),
                       BitsOf(kF16.DecodeFinite(codes)));
    return FromBits(hn::Or(magnitudes, hn::ShiftLeft<16>(hn::Xor(halves, codes))));
  }
}

// Two vectors' worth of values: those at even places, and those at odd ones.
template <Dtype kType>
HWY_INLINE std::pair<Floats, Floats> LoadPairs(const Stored<kType>* from) {
  if constexpr (kType == Dtype::kBf16) {
    const Ints both =
        hn::BitCast(IntTag(), hn::LoadU(KeyTag(), reinterpret_cast<const int16_t*>(from)));
    return {FromBits(hn::ShiftLeft<16>(both)), FromBits(hn::And(both, Splat(0xFFFF0000)))};
  } else {
    const Floats low = LoadFloats<kType>(from);
    const Floats high = LoadFloats<kType>(from + kFloatLanes);
    return {hn::ConcatEven(FloatTag(), high, low), hn::ConcatOdd(FloatTag(), high, low)};
  }
}

// As integers, these put NaN above Inf above every number.
HWY_INLINE Ints MagnitudeBits(Floats values) { return BitsOf(hn::Abs(values)); }

HWY_INLINE uint32_t LargestLane(Ints bits) { return hn::GetLane(hn::MaxOfLanes(IntTag(), bits)); }

// Rounds as IEEE does, and writes every NaN as all ones but the sign.
template <Dtype kType>
HWY_INLINE void StoreFloats(Floats values, Stored<kType>* to) {
  const auto is_nan = IntMask(hn::IsNaN(values));
  const Ints bits = BitsOf(values);
  if constexpr (kType == Dtype::kF32) {
    hn::StoreU(FromBits(hn::IfThenElse(is_nan, Splat(kF32NanBits), bits)), FloatTag(), to);
  } else {
    const Ints top = hn::ShiftRight<16>(bits);
    Ints halves;
    if constexpr (kType == Dtype::kBf16) {
      const Ints finite = hn::IfThenZeroElse(is_nan, bits);
      halves = hn::ShiftRight<16>(hn::Add(finite, hn::Add(hn::And(top, Splat(1)), Splat(0x7FFF))));
    } else {
      const Ints codes = kF16.Encode(hn::Min(hn::Abs(values), SplatFloat(65536.0F)));
      halves = hn::Or(codes, hn::And(top, Splat(0xFFFF8000)));
    }
    StoreInts(hn::IfThenElse(is_nan, Splat(0x7FFF), halves), reinterpret_cast<int16_t*>(to));
  }
}

// As two StoreFloats, for values that are about to be quantized: a NaN may become any NaN.
template <Dtype kType>
HWY_INLINE void StoreResults(Floats low, Floats high, Stored<kType>* to) {
  if constexpr (kType == Dtype::kBf16) {
    const auto round = [](Floats values) HWY_ATTR {
      const Ints odd = hn::And(hn::ShiftRight<16>(BitsOf(values)), Splat(1));
      const Ints rounded = hn::Add(BitsOf(values), hn::Add(odd, Splat(0x7FFF)));
      return hn::BitCast(KeyTag(),
                         hn::Or(rounded, BitsOf(hn::VecFromMask(FloatTag(), hn::IsNaN(values)))));
    };
    hn::StoreU(hn::ConcatOdd(KeyTag(), round(high), round(low)), KeyTag(),
               reinterpret_cast<int16_t*>(to));
  } else {
    StoreFloats<kType>(low, to);
    StoreFloats<kType>(high, to + kFloatLanes);
  }
}

// A ScaleTable's fp32 entries: these bits, or NaN under the scale that is one.
HWY_INLINE Floats FactorOf(Ints scales, Ints bits) {
  return FromBits(hn::IfThenElse(hn::Eq(scales, Splat(kNanScale)), Splat(kF32NanBits), bits));
}

// Two ways to give a vector its scales from a ScaleTable: a rowwise block has one entry for all of
// its values, and 32 colwise blocks side by side have one each.
struct OneScale {
  const EveryScale& table;
  int64_t scale;

  template <typename Tag>
  HWY_INLINE auto Get(Tag tag, const hn::TFromD<Tag>* field, int /*lane*/) const {
    return hn::Set(tag, field[scale]);
  }
};

template <int kSize>
struct ColumnScales {
  const ScaleTable<kSize>& table;
  int64_t first_col;

  template <typename Tag>
  HWY_INLINE auto Get(Tag tag, const hn::TFromD<Tag>* field, int lane) const {
    return hn::LoadU(tag, field + first_col + lane);
  }
};

template <typename T>
HWY_INLINE void PrefetchBlock(const T* block) {
  for (int i = 0; i < kBlockSize; i += kCacheLine / sizeof(T)) hwy::Prefetch(block + i);
}

// Calls `visit(block, index)` on each 32 of `count` items. A short last block is a copy, padded
// with zeros, so `visit` never minds an edge.
template <typename In, typename Visit>
HWY_INLINE void ForEachBlock(const In* in, int64_t count, const Visit& visit) {
  const int64_t whole = count / kBlockSize * kBlockSize;
  for (int64_t i = 0; i < whole; i += kBlockSize) visit(in + i, i);
  if (whole == count) return;
  In padded[kBlockSize] = {};
  std::copy(in + whole, in + count, padded);
  visit(padded, whole);
}

// Likewise `map(block, out_block, index)`, which may read `out_block` as well as write it.
template <typename In, typename Out, typename Map>
HWY_INLINE void MapBlocks(const In* in, int64_t count, Out* out, const Map& map) {
  const int64_t whole = count / kBlockSize * kBlockSize;
  for (int64_t i = 0; i < whole; i += kBlockSize) map(in + i, out + i, i);
  ForEachBlock(in + whole, count - whole, [&](const In* padded_in, int64_t) HWY_ATTR {
    Out padded_out[kBlockSize] = {};
    std::copy(out + whole, out + count, padded_out);
    map(padded_in, padded_out, whole);
    std::copy_n(padded_out, count - whole, out + whole);
  });
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
