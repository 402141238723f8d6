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

// A ScaleFormula on each lane. The rest of a key's fp32 bits are zeros, so they carry nothing.
HWY_INLINE void StoreScales(const ScaleFormula& formula, Keys largest, uint8_t* scales) {
  const KeyTag tag;
  const Keys stepped = hn::Add(largest, hn::Set(tag, formula.addend >> 16));
  const Keys exponents = hn::ShiftRight<kKeyMantissaBits>(stepped);
  const Keys finite = hn::Sub(exponents, hn::Set(tag, formula.emax));
  const auto is_finite = hn::Lt(largest, hn::Set(tag, kF32InfBits >> 16));
  // Narrowing raises negative ones to zero.
  const hn::Rebind<uint8_t, KeyTag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, hn::IfThenElse(is_finite, finite, hn::Set(tag, kNanScale))),
             narrow, scales);
}

// Of the rowwise blocks of the latest row.
class BlockMaxima {
 public:
  HWY_INLINE void Take(int64_t col, const BlockOfKeys& magnitudes) {
    Keys largest = magnitudes[0];
    for (int i = 1; i < kBlockVectors; ++i) largest = hn::Max(largest, magnitudes[i]);
    hn::Store(largest, KeyTag(), candidates_ + col / kBlockVectors);
  }

  // Writes whole vectors, with zeros for blocks that were never taken.
  HWY_INLINE void ChooseScales(ScaleFormula formula, int count, uint8_t* scales) const {
    const int blocks = CeilDiv(count, kBlockSize);
    for (int block = 0; block < blocks; block += kKeyLanes) {
      StoreScales(formula, LargestOfEach(candidates_ + block * kKeyLanes), scales + block);
    }
  }

 private:
  static constexpr int kZipped = 8;  // The keys in 128 bits, within which shuffles are cheapest.

  // Of kKeyLanes blocks. Folding them together takes far fewer shuffles than reducing each alone.
  static HWY_INLINE Keys LargestOfEach(const int16_t* candidates) {
    const Keys low = Fold<kZipped>(candidates);
    if constexpr (kKeyLanes == kZipped) return low;
    const Keys high = Fold<kZipped>(candidates + kZipped * kKeyLanes);
    return hn::Max(hn::ConcatLowerLower(KeyTag(), high, low),
                   hn::ConcatUpperUpper(KeyTag(), high, low));
  }

  // A vector whose lanes take turns among `kCount` evenly spaced blocks of kZipped.
  template <int kCount>
  static HWY_INLINE Keys Fold(const int16_t* candidates) {
    if constexpr (kCount == 1) {
      return hn::Load(KeyTag(), candidates);
    } else {
      const Keys even = Fold<kCount / 2>(candidates);
      const Keys odd = Fold<kCount / 2>(candidates + kZipped / kCount * kKeyLanes);
      return hn::Max(hn::InterleaveLower(KeyTag(), even, odd),
                     hn::InterleaveUpper(KeyTag(), even, odd));
    }
  }

  alignas(kCacheLine) int16_t
      candidates_[kTileCols / kBlockVectors] = {};  // A vector for each block.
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
    for (int col = 0; col < RoundUp(count, kBlockSize); col += kKeyLanes) {
      StoreScales(formula, hn::Load(KeyTag(), largest_ + col), scales + col);
    }
  }

 private:
  alignas(kCacheLine) int16_t largest_[kTileCols] = {};
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
