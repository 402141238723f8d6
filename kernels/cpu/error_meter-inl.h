// The error report, measured on each block while it is still in the nearest cache.

// Highway includes this once for each instruction set.
#if defined(MXQ_ERROR_METER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_ERROR_METER_INL_H
#undef MXQ_ERROR_METER_INL_H
#else
#define MXQ_ERROR_METER_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Stands in for an ErrorMeter when no report is asked for, and compiles to nothing.
struct NoMeter {
  explicit NoMeter(const ElementFormat& /*format*/) {}

  template <DType kType, typename Scales>
  void Measure(const Stored<kType>* /*block*/, const Scales& /*scales*/, const uint8_t* /*codes*/) {
  }
  void AddTo(DirectionStatistics& /*statistics*/) const {}
};

// Counts are 32 bits a lane, so one meter serves one task.
class ErrorMeter {
 public:
  explicit ErrorMeter(const ElementFormat& format) : format_(format) {}

  template <DType kType, typename Scales>
  HWY_INLINE void Measure(const Stored<kType>* block, const Scales& scales, const uint8_t* codes) {
    for (int i = 0; i < kBlockSize; i += kFloatLanes) {
      const Floats scale = scales.Get(FloatTag(), scales.table.value, i);
      const Floats inverse = scales.Get(FloatTag(), scales.table.inverse, i);
      const auto nonfinite = hn::IsNaN(scale);
      const Floats values = hn::IfThenZeroElse(nonfinite, hn::Abs(LoadFloats<kType>(block + i)));
      const Floats elements =
          SmallFloat::Of(format_).DecodeFinite(hn::And(LoadInts(codes + i), Splat(0x7F)));
      // In halves, because a decoded value can be 2^128. Both subtractions are exact.
      const Floats half =
          hn::IfThenZeroElse(nonfinite, hn::Mul(hn::Mul(elements, SplatFloat(0.5F)), scale));
      const Floats errors = hn::Sub(hn::Sub(values, half), half);

      squares_ = hn::Add(squares_, SumSquares(values));
      squared_errors_ = hn::Add(squared_errors_, SumSquares(errors));
      largest_error_ = hn::Max(largest_error_, hn::Abs(errors));
      const Floats zero = hn::Zero(FloatTag());
      Count(hn::Gt(hn::Mul(values, inverse), SplatFloat(format_.largest)), clipped_);
      Count(hn::And(hn::Gt(values, zero), hn::Eq(elements, zero)), flushed_);
    }
  }

  HWY_INLINE void AddTo(DirectionStatistics& statistics) const {
    statistics +=
        {.sum_squares = hn::GetLane(hn::SumOfLanes(DoubleTag(), squares_)),
         .sum_squared_error = hn::GetLane(hn::SumOfLanes(DoubleTag(), squared_errors_)),
         .max_abs_error = hn::GetLane(hn::MaxOfLanes(FloatTag(), largest_error_)),
         .clipped_values = static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(IntTag(), clipped_))),
         .flushed_values = static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(IntTag(), flushed_)))};
  }

 private:
  using DoubleTag = hn::Repartition<double, FloatTag>;
  using Doubles = hn::Vec<DoubleTag>;

  // In fp64, where the square of every fp32 fits.
  static HWY_INLINE Doubles SumSquares(Floats values) {
    const hn::Half<FloatTag> half;
    const Doubles low = hn::PromoteTo(DoubleTag(), hn::LowerHalf(half, values));
    const Doubles high = hn::PromoteTo(DoubleTag(), hn::UpperHalf(half, values));
    return hn::MulAdd(low, low, hn::Mul(high, high));
  }

  static HWY_INLINE void Count(hn::Mask<FloatTag> mask, Ints& counts) {
    counts = hn::Sub(counts, hn::VecFromMask(IntTag(), IntMask(mask)));
  }

  ElementFormat format_;
  Doubles squares_ = hn::Zero(DoubleTag());
  Doubles squared_errors_ = hn::Zero(DoubleTag());
  Floats largest_error_ = hn::Zero(FloatTag());
  Ints clipped_ = hn::Zero(IntTag());
  Ints flushed_ = hn::Zero(IntTag());
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
