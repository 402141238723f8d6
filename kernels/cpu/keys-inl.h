// From values to their keys (scale_table.h).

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

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

inline constexpr int kBlockVectors = kBlockSize / kKeyLanes;
using BlockOfKeys = Keys[kBlockVectors];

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

// The bits of a key's mantissa that its code has no room for.
constexpr int DroppedKeyBits(const ElementFormat& format) {
  return kKeyMantissaBits - format.mantissa_bits;
}

// The keys of up to kTileCols values of a row, with all the work done that needs no scale, so that
// the two directions share it.
class KeyRow {
 public:
  // Shows each block's magnitudes to `maxima`, which are BlockMaxima or ColumnMaxima. The values
  // at `upcoming` are fetched meanwhile.
  template <Dtype kType, typename... Maxima>
  HWY_INLINE void Load(const Stored<kType>* values, const Stored<kType>* upcoming, int count,
                       const ElementFormat& format, Maxima&... maxima) {
    const int dropped_bits = DroppedKeyBits(format);
    ForEachBlock(values, count, [&](const Stored<kType>* block, int64_t col) HWY_ATTR {
      PrefetchBlock(upcoming + col);
      BlockOfKeys keys;
      for (int i = 0; i < kBlockVectors; ++i) keys[i] = LoadKeys<kType>(block + i * kKeyLanes);
      for (int i = 0; i < kBlockVectors; i += 2) {
        hn::Store(hn::And(Narrow(keys[i], keys[i + 1]), hn::SignBit(ByteTag())), ByteTag(),
                  signs_ + col + i * kKeyLanes);
      }
      for (int i = 0; i < kBlockVectors; ++i) {
        keys[i] = MagnitudesOf(keys[i]);
        const Keys is_odd =
            hn::And(hn::ShiftRightSame(keys[i], dropped_bits), hn::Set(KeyTag(), 1));
        hn::Store(hn::SaturatedAdd(keys[i], is_odd), KeyTag(), magnitudes_ + col + i * kKeyLanes);
      }
      (maxima.Take(col, keys), ...);
    });
  }

  // Each is one too large if its last kept bit is set. Rounding ties down then rounds them to even.
  const int16_t* magnitudes(int64_t col) const { return magnitudes_ + col; }
  // As a code has them.
  const int8_t* signs(int64_t col) const { return signs_ + col; }

 private:
  alignas(kCacheLine) int16_t magnitudes_[kTileCols];
  alignas(kCacheLine) int8_t signs_[kTileCols];
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
