// From keys to the largest of each block, and from those to scales.

// Highway includes this once for each instruction set.
#if defined(MXQ_MAXIMA_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_MAXIMA_INL_H
#undef MXQ_MAXIMA_INL_H
#else
#define MXQ_MAXIMA_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <span>

#include "mxq/kernels/cpu/keys-inl.h"
#include "mxq/kernels/format/scale.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// A ScaleFormula on each lane.
HWY_INLINE Ints ScalesOf(const ScaleFormula& formula, Ints largest_keys) {
  const Ints bits = hn::ShiftLeft<16>(largest_keys);
  const Ints exponents = hn::ShiftRight<kF32MantissaBits>(hn::Add(bits, Splat(formula.addend)));
  const Ints finite = hn::Max(hn::Sub(exponents, Splat(formula.emax)), Splat(0));
  return hn::IfThenElse(hn::Lt(bits, Splat(kF32InfBits)), finite, Splat(kNanScale));
}

// Of the rowwise blocks of one row.
class BlockMaxima {
 public:
  HWY_INLINE void Take(int64_t col, const BlockOfKeys& magnitudes) {
    Keys largest = magnitudes[0];
    for (int i = 1; i < kBlockVectors; ++i) largest = hn::Max(largest, magnitudes[i]);
    hn::Store(largest, KeyTag(), candidates_ + col / kBlockVectors);
  }

  // Writes whole vectors, with zeros for the blocks past `count` values.
  HWY_INLINE void ChooseScales(ScaleFormula formula, int count, uint8_t* scales) {
    const int blocks = CeilDiv(count, kBlockSize);
    std::fill(candidates_ + blocks * kKeyLanes,
              candidates_ + RoundUp(blocks, kFloatLanes) * kKeyLanes, 0);
    for (int block = 0; block < blocks; block += kFloatLanes) {
      const Ints pairs = hn::BitCast(IntTag(), Fold<kFloatLanes>(candidates_ + block * kKeyLanes));
      const Ints largest = hn::Max(hn::ShiftRight<16>(pairs), hn::And(pairs, Splat(0xFFFF)));
      StoreInts(ScalesOf(formula, largest), scales + block);
    }
  }

 private:
  // A vector in which each of `kCount` blocks has an equal share that holds its largest magnitude.
  // Folding blocks together takes half the shuffles of reducing each alone.
  template <int kCount>
  static HWY_INLINE Keys Fold(const int16_t* candidates) {
    if constexpr (kCount == 1) {
      return hn::Load(KeyTag(), candidates);
    } else {
      const Ints low = hn::BitCast(IntTag(), Fold<kCount / 2>(candidates));
      const Ints high =
          hn::BitCast(IntTag(), Fold<kCount / 2>(candidates + kCount / 2 * kKeyLanes));
      return hn::Max(hn::BitCast(KeyTag(), hn::ConcatEven(IntTag(), high, low)),
                     hn::BitCast(KeyTag(), hn::ConcatOdd(IntTag(), high, low)));
    }
  }

  alignas(64) int16_t candidates_[kTileCols / kBlockVectors];  // A vector for each block.
};

// Of the colwise blocks of one strip.
class ColumnMaxima {
 public:
  HWY_INLINE void Take(int64_t col, const BlockOfKeys& magnitudes) {
    for (int i = 0; i < kBlockVectors; ++i) {
      int16_t* largest = largest_ + col + i * kKeyLanes;
      hn::Store(hn::Max(hn::Load(KeyTag(), largest), magnitudes[i]), KeyTag(), largest);
    }
  }

  // Gives each of `count` columns the largest of its 32.
  void SpreadOverSquares(int count) {
    for (int col = 0; col < count; col += kBlockSize) {
      const std::span square(largest_ + col, std::min(kBlockSize, count - col));
      std::ranges::fill(square, std::ranges::max(square));
    }
  }

  // Writes whole blocks, with zeros past `count` columns.
  HWY_INLINE void ChooseScales(ScaleFormula formula, int count, uint8_t* scales) const {
    for (int col = 0; col < RoundUp(count, kBlockSize); col += kFloatLanes) {
      StoreInts(ScalesOf(formula, LoadInts(largest_ + col)), scales + col);
    }
  }

 private:
  alignas(64) int16_t largest_[kTileCols] = {};
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
