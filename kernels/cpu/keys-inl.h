// From values to their keys (scale_table.h), and from keys to scales.

// Highway includes this once for each instruction set.
#if defined(MXQ_KEYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_KEYS_INL_H
#undef MXQ_KEYS_INL_H
#else
#define MXQ_KEYS_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/scale.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

template <Dtype kType>
HWY_INLINE Keys LoadKeys(const Stored<kType>* from) {
  if constexpr (kType == Dtype::kBf16) {
    return hn::LoadU(KeyTag(), reinterpret_cast<const int16_t*>(from));
  } else {
    const auto with_sticky_bit = [](Floats values) HWY_ATTR {
      const Ints carry = hn::Add(hn::And(BitsOf(values), Splat(0xFFFF)), Splat(0xFFFF));
      return hn::BitCast(KeyTag(), hn::Or(BitsOf(values), carry));
    };
    return hn::ConcatOdd(KeyTag(), with_sticky_bit(LoadFloats<kType>(from + kFloatLanes)),
                         with_sticky_bit(LoadFloats<kType>(from)));
  }
}

// As integers, these put NaN above Inf above every number.
HWY_INLINE Keys MagnitudesOf(Keys keys) { return hn::And(keys, hn::Set(KeyTag(), kKeyMagnitude)); }

// A ScaleFormula on each lane.
HWY_INLINE Ints ScalesOf(const ScaleFormula& formula, Ints largest_keys) {
  const Ints bits = hn::ShiftLeft<16>(largest_keys);
  const Ints exponents = hn::ShiftRight<kF32MantissaBits>(hn::Add(bits, Splat(formula.addend)));
  const Ints finite = hn::Max(hn::Sub(exponents, Splat(formula.emax)), Splat(0));
  return hn::IfThenElse(hn::Lt(bits, Splat(kF32InfBits)), finite, Splat(kNanScale));
}

// The keys of up to kTileCols values of a row.
class KeyRow {
 public:
  static constexpr int kBlocks = kTileCols / kBlockSize;

  template <Dtype kType>
  HWY_INLINE void Load(const Stored<kType>* values, int count) {
    ForEachBlock(values, count, [this](const Stored<kType>* block, int64_t col) HWY_ATTR {
      for (int i = 0; i < kBlockSize; i += kKeyLanes) {
        hn::Store(LoadKeys<kType>(block + i), KeyTag(), keys_ + col + i);
      }
    });
    std::fill(keys_ + RoundUp(count, kBlockSize), keys_ + RoundUp(count, kValuesAtOnce), 0);
  }

  const int16_t* at(int64_t col) const { return keys_ + col; }

  // Writes whole vectors, with zeros for the blocks past `count` values.
  HWY_INLINE void RowwiseScales(ScaleFormula formula, int count, uint8_t (&scales)[kBlocks]) const {
    for (int col = 0; col < count; col += kValuesAtOnce) {
      const Ints pairs = hn::BitCast(IntTag(), Fold<kFloatLanes>(at(col)));
      const Ints largest = hn::Max(hn::ShiftRight<16>(pairs), hn::And(pairs, Splat(0xFFFF)));
      StoreInts(ScalesOf(formula, largest), scales + col / kBlockSize);
    }
  }

  // Raises each column's entry in `largest` to this row's magnitude.
  HWY_INLINE void Raise(int count, int16_t* largest) const {
    HWY_UNROLL(8)
    for (int col = 0; col < count; col += kKeyLanes) {
      const Keys before = hn::LoadU(KeyTag(), largest + col);
      hn::StoreU(hn::Max(before, MagnitudesOf(hn::Load(KeyTag(), at(col)))), KeyTag(),
                 largest + col);
    }
  }

 private:
  static constexpr int kValuesAtOnce = kFloatLanes * kBlockSize;

  // A vector in which each of `kCount` blocks has an equal share that holds its largest magnitude.
  // Folding blocks together takes half the shuffles of reducing each alone.
  template <int kCount>
  static HWY_INLINE Keys Fold(const int16_t* keys) {
    if constexpr (kCount == 1) {
      Keys largest = MagnitudesOf(hn::Load(KeyTag(), keys));
      for (int i = kKeyLanes; i < kBlockSize; i += kKeyLanes) {
        largest = hn::Max(largest, MagnitudesOf(hn::Load(KeyTag(), keys + i)));
      }
      return largest;
    } else {
      const Ints low = hn::BitCast(IntTag(), Fold<kCount / 2>(keys));
      const Ints high = hn::BitCast(IntTag(), Fold<kCount / 2>(keys + kCount / 2 * kBlockSize));
      return hn::Max(hn::BitCast(KeyTag(), hn::ConcatEven(IntTag(), high, low)),
                     hn::BitCast(KeyTag(), hn::ConcatOdd(IntTag(), high, low)));
    }
  }

  alignas(64) int16_t keys_[kTileCols];
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
