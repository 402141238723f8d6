// From values to elements under any scale, and what that loses.

// Highway includes this once for each instruction set.
#if defined(MXQ_FACTOR_ENCODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_FACTOR_ENCODER_INL_H
#undef MXQ_FACTOR_ENCODER_INL_H
#else
#define MXQ_FACTOR_ENCODER_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/format/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// The error report of a tile, with its sums in fp64.
class FactorMeter {
 public:
  // Written out, since a constructor that GCC makes would lack this instruction set.
  HWY_INLINE FactorMeter()
      : squares_(hn::Zero(DoubleTag())),
        squared_errors_(squares_),
        largest_error_(hn::Zero(FloatTag())),
        clipped_(hn::Zero(IntTag())),
        flushed_(clipped_) {}

  // `magnitudes` became the elements of the magnitudes `rounded`. They were `scaled` before that.
  HWY_INLINE void Measure(Floats magnitudes, Floats scaled, Floats rounded, float factor,
                          float largest) {
    const Floats zero = hn::Zero(FloatTag());
    const Floats decoded =
        hn::Min(hn::Mul(rounded, SplatFloat(factor)), SplatFloat(LargestFinite(Dtype::kF32)));
    const Floats errors = hn::AbsDiff(magnitudes, decoded);
    squares_ = hn::Add(squares_, SquaresOf(magnitudes));
    squared_errors_ = hn::Add(squared_errors_, SquaresOf(errors));
    largest_error_ = hn::Max(largest_error_, errors);
    Count(hn::Gt(scaled, SplatFloat(largest)), clipped_);
    Count(hn::And(hn::Gt(magnitudes, zero), hn::Eq(decoded, zero)), flushed_);
  }

  void AddTo(DirectionStatistics& statistics) const {
    const auto total = [](auto tag, auto lanes)
                           HWY_ATTR { return hn::GetLane(hn::SumOfLanes(tag, lanes)); };
    statistics += {.sum_squares = total(DoubleTag(), squares_),
                   .sum_squared_error = total(DoubleTag(), squared_errors_),
                   .max_abs_error = F32FromBits(LargestLane(BitsOf(largest_error_))),
                   .clipped_values = static_cast<uint64_t>(total(IntTag(), clipped_)),
                   .flushed_values = static_cast<uint64_t>(total(IntTag(), flushed_))};
  }

 private:
  using DoubleTag = hn::Repartition<double, FloatTag>;
  using Doubles = hn::Vec<DoubleTag>;

  static HWY_INLINE Doubles SquaresOf(Floats values) {
    const hn::Half<FloatTag> half;
    const Doubles low = hn::PromoteTo(DoubleTag(), hn::LowerHalf(half, values));
    const Doubles high = hn::PromoteTo(DoubleTag(), hn::UpperHalf(half, values));
    return hn::MulAdd(low, low, hn::Mul(high, high));
  }

  static HWY_INLINE void Count(hn::Mask<FloatTag> marks, Ints& counts) {
    counts = hn::Sub(counts, BitsOf(hn::VecFromMask(FloatTag(), marks)));
  }

  Doubles squares_;
  Doubles squared_errors_;
  Floats largest_error_;
  Ints clipped_;
  Ints flushed_;
};

// The code of e2m1 is the least of four lines through its values, each rounded once by a sum.
HWY_INLINE Ints EncodeE2M1(Floats magnitudes) {
  const auto line = [&](float slope, float start) HWY_ATTR {
    return BitsOf(hn::MulAdd(magnitudes, SplatFloat(slope), SplatFloat(0x1p23F + start)));
  };
  const Ints largest = BitsOf(SplatFloat(0x1p23F + 7));
  return hn::And(hn::Min(hn::Min(line(2, 0), line(1, 2)), hn::Min(line(0.5, 4), largest)),
                 Splat(7));
}

// The codes of finite values, with their signs in bit `kSignBit`.
template <int kSignBit, bool kMeasures>
HWY_INLINE Ints EncodeUnder(const ElementFormat& format, ScaleFactors scale, Floats values,
                            FactorMeter& meter) {
  const SmallFloat element = SmallFloat::Of(format);
  const Floats magnitudes = hn::Abs(values);
  const Floats scaled = hn::Mul(magnitudes, SplatFloat(scale.inverse));
  const Ints codes = kSignBit == 3 ? EncodeE2M1(scaled)
                                   : element.Encode(hn::Min(scaled, SplatFloat(format.largest)));
  if constexpr (kMeasures)
    meter.Measure(magnitudes, scaled, element.DecodeFinite(codes), scale.factor, format.largest);
  return hn::Or(codes,
                hn::And(hn::ShiftRight<31 - kSignBit>(BitsOf(values)), Splat(1 << kSignBit)));
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
