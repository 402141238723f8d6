// The search for an FP4 block's scale. Each lane of a vector tries one.

// Highway includes this once for each instruction set.
#if defined(MXQ_FP4_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_FP4_SEARCH_INL_H
#undef MXQ_FP4_SEARCH_INL_H
#else
#define MXQ_FP4_SEARCH_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/fp4_scale.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// The factors of every scale byte, and room for a vector that starts at the last.
struct Fp4Table {
  explicit Fp4Table(const Fp4Scaler& scaler) {
    for (uint32_t scale = 0; scale <= scaler.nan_scale(); ++scale) {
      const ScaleFactors factors = scaler.FactorsOf(scale);
      inverses[scale] = factors.inverse;
      values[scale] = factors.factor;
    }
  }

  ScaleFactors operator[](uint32_t scale) const { return {inverses[scale], values[scale]}; }

  float inverses[256 + kFloatLanes] = {};
  float values[256 + kFloatLanes] = {};
};

// Adding a number whose last bit is one step of e2m1 rounds to that. Below 2, the step is that of
// 1.5. The sum is negative so that it never reaches a coarser binade.
HWY_INLINE Floats RoundToE2M1(Floats magnitudes) {
  const Floats saturated = hn::Min(magnitudes, SplatFloat(E2M1().largest));
  const Floats big = hn::Mul(hn::Max(saturated, SplatFloat(1.5F)), SplatFloat(0x1p22F));
  return hn::Add(hn::Sub(saturated, big), big);
}

// Under the scales from `least` on, for `kCount` magnitudes. Each error is multiplied by `unit`,
// and its square by any weight.
template <int kCount, bool kWeighs>
HWY_INLINE Floats SquaredErrors(const Fp4Table& table, int least, float unit,
                                const float* magnitudes, const float* weights) {
  if constexpr (kCount > kSearchRun) {
    constexpr int kHalf = kCount / 2;
    return hn::Add(SquaredErrors<kHalf, kWeighs>(table, least, unit, magnitudes, weights),
                   SquaredErrors<kHalf, kWeighs>(table, least, unit, magnitudes + kHalf,
                                                 weights + (kWeighs ? kHalf : 0)));
  } else {
    const Floats inverses = hn::LoadU(FloatTag(), table.inverses + least);
    const Floats factors = hn::LoadU(FloatTag(), table.values + least);
    Floats sums = hn::Zero(FloatTag());
    for (int i = 0; i < kCount; ++i) {
      const Floats x = SplatFloat(magnitudes[i]);
      const Floats decoded = hn::Mul(RoundToE2M1(hn::Mul(x, inverses)), factors);
      const Floats error = hn::Mul(hn::Sub(x, decoded), SplatFloat(unit));
      const Floats square = hn::Mul(error, error);
      sums = hn::Add(sums, kWeighs ? hn::Mul(square, SplatFloat(weights[i])) : square);
    }
    return sums;
  }
}

template <Dtype kType, int kBlock, bool kWeighs>
HWY_INLINE int SearchScale(const SearchRange& range, const Fp4Table& table, int first,
                           const Stored<kType>* block, const float* weights) {
  HWY_ALIGN_MAX float magnitudes[kBlock];
  for (int i = 0; i < kBlock; i += kFloatLanes)
    hn::Store(hn::Abs(LoadFloats<kType>(block + i)), FloatTag(), magnitudes + i);
  const int least = range.Clamp(first - range.below);
  const int count = range.Clamp(first + range.above) - least + 1;
  HWY_ALIGN_MAX float errors[16];
  for (int i = 0; i < count; i += kFloatLanes) {
    hn::Store(SquaredErrors<kBlock, kWeighs>(table, least + i, table.inverses[first], magnitudes,
                                             weights),
              FloatTag(), errors + i);
  }
  int best = first;
  float to_beat = errors[first - least] * kSearchMargin;
  for (int i = 0; i < count; ++i) {
    best = errors[i] < to_beat ? least + i : best;
    to_beat = errors[i] < to_beat ? errors[i] : to_beat;
  }
  return best;
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
