// The error report, measured on each block while it is still in the nearest cache.

// Highway includes this once for each instruction set.
#if defined(MXQ_ERROR_METER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_ERROR_METER_INL_H
#undef MXQ_ERROR_METER_INL_H
#else
#define MXQ_ERROR_METER_INL_H
#endif

#include <cstdint>

#include "mxq/kernels/cpu/keys-inl.h"
#include "mxq/kernels/format/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Measures any block. Counts are 32 bits a lane, so one of these serves one task.
class ErrorSums {
 public:
  explicit ErrorSums(const ElementFormat& format) : format_(format) {}

  template <Dtype kType, typename Scales>
  HWY_NOINLINE void Measure(const Stored<kType>* block, Scales scales, const uint8_t* codes) {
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

  HWY_INLINE void Add(Floats squares, Floats squared_errors, Floats largest_error) {
    squares_ = hn::Add(squares_, hn::Add(Low(squares), High(squares)));
    squared_errors_ = hn::Add(squared_errors_, hn::Add(Low(squared_errors), High(squared_errors)));
    largest_error_ = hn::Max(largest_error_, largest_error);
  }

  HWY_INLINE DirectionStatistics statistics() const {
    return {
        .sum_squares = hn::GetLane(hn::SumOfLanes(DoubleTag(), squares_)),
        .sum_squared_error = hn::GetLane(hn::SumOfLanes(DoubleTag(), squared_errors_)),
        .max_abs_error = hn::GetLane(hn::MaxOfLanes(FloatTag(), largest_error_)),
        .clipped_values = static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(IntTag(), clipped_))),
        .flushed_values = static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(IntTag(), flushed_)))};
  }

 private:
  using DoubleTag = hn::Repartition<double, FloatTag>;
  using Doubles = hn::Vec<DoubleTag>;

  static HWY_INLINE Doubles Low(Floats values) {
    return hn::PromoteTo(DoubleTag(), hn::LowerHalf(hn::Half<FloatTag>(), values));
  }
  static HWY_INLINE Doubles High(Floats values) {
    return hn::PromoteTo(DoubleTag(), hn::UpperHalf(hn::Half<FloatTag>(), values));
  }

  // In fp64, where the square of every fp32 fits.
  static HWY_INLINE Doubles SumSquares(Floats values) {
    return hn::MulAdd(Low(values), Low(values), hn::Mul(High(values), High(values)));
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

// Measures one run, in registers. In nearly every block each value is zero or has a normal code, so
// its error is the rounding of its mantissa, and needs neither its code nor its scale. Those are
// summed in fp32, which is good to 1e-5 over a run. Other blocks go to `sums`.
class ErrorMeter {
 public:
  using Sums = ErrorSums;

  ErrorMeter(const ElementFormat& format, Sums& sums)
      : sums_(sums),
        half_step_(Splat(1U << (kF32MantissaBits - format.mantissa_bits - 1))),
        kept_bits_(Splat(~0U << (kF32MantissaBits - format.mantissa_bits))) {}

  // Adds what measuring needs to the entries that TabulateEncoding filled.
  template <int kSize>
  static void Tabulate(const ElementFormat format, const uint8_t* scales, int count,
                       ScaleTable<kSize>& table) {
    // Under a scale further from one, the squares of values or of errors would not fit fp32.
    constexpr int kLeastOrdinary = kF32Bias - 38;
    constexpr int kMostOrdinary = kF32Bias + 38;
    // As a KeyRow has it.
    const int largest = (format.largest_code << DroppedKeyBits(format)) + format.largest_code % 2;
    for (int i = 0; i < RoundUp(count, kBlockSize); i += kFloatLanes) {
      const Ints wide = LoadInts(scales + i);
      const auto ordinary = hn::And(hn::Gt(wide, Splat(kLeastOrdinary + format.bias - 2)),
                                    hn::Lt(wide, Splat(kMostOrdinary)));
      const Ints rebias = hn::ShiftLeft<kKeyMantissaBits>(hn::Sub(wide, Splat(format.bias)));
      const Ints subnormal_until = hn::Add(rebias, Splat((1 << kKeyMantissaBits) - 1));
      StoreInts(hn::IfThenElse(ordinary, subnormal_until, Splat(kKeyMagnitude)),
                table.subnormal_until + i);
      StoreInts(hn::IfThenElse(hn::Eq(wide, Splat(kNanScale)), Splat(-1),
                               hn::Add(rebias, Splat(largest))),
                table.finite_until + i);
      const Ints value = hn::Max(hn::ShiftLeft<kF32MantissaBits>(wide), Splat(ScaleBits(0)));
      hn::StoreU(FactorOf(wide, value), FloatTag(), table.value + i);
    }
  }

  template <Dtype kType, typename Scales>
  HWY_INLINE void Measure(const Stored<kType>* block, const int16_t* keys, const Scales& scales,
                          const uint8_t* codes) {
    if (HWY_UNLIKELY(!IsOrdinary(keys, scales))) return sums_.Measure<kType>(block, scales, codes);
    Floats squares = hn::Zero(FloatTag());
    Floats squared_errors = squares;
    Floats largest_error = squares;
    for (int i = 0; i < kBlockSize; i += kKeyLanes) {
      for (const Floats values : {LoadHalf<kType, 0>(block + i), LoadHalf<kType, 1>(block + i)}) {
        // A tie has the same error whichever way it rounds.
        const Floats rounded = FromBits(hn::And(hn::Add(BitsOf(values), half_step_), kept_bits_));
        const Floats errors = hn::Sub(values, rounded);
        squares = hn::MulAdd(values, values, squares);
        squared_errors = hn::MulAdd(errors, errors, squared_errors);
        largest_error = hn::Max(largest_error, hn::Abs(errors));
      }
    }
    squares_ = hn::Add(squares_, squares);
    squared_errors_ = hn::Add(squared_errors_, squared_errors);
    largest_error_ = hn::Max(largest_error_, largest_error);
  }

  HWY_INLINE void Finish() const { sums_.Add(squares_, squared_errors_, largest_error_); }

 private:
  template <typename Scales>
  static HWY_INLINE bool IsOrdinary(const int16_t* keys, const Scales& scales) {
    const KeyTag tag;
    Keys odd = hn::Zero(tag);
    for (int i = 0; i < kBlockSize; i += kKeyLanes) {
      const Keys magnitudes = hn::Load(tag, keys + i);
      const auto normal = hn::Gt(magnitudes, scales.Get(tag, scales.table.subnormal_until, i));
      const auto nonzero = hn::Gt(magnitudes, hn::Zero(tag));
      const auto too_large = hn::Gt(magnitudes, scales.Get(tag, scales.table.finite_until, i));
      odd = hn::Or(odd, hn::VecFromMask(tag, hn::Or(hn::AndNot(normal, nonzero), too_large)));
    }
    return NoneMarked(odd);
  }

  // One half of kKeyLanes values. Sums need no order, so bf16 is parted without a shuffle.
  template <Dtype kType, int kHalf>
  static HWY_INLINE Floats LoadHalf(const Stored<kType>* values) {
    if constexpr (kType == Dtype::kBf16) {
      const Ints pairs = hn::BitCast(IntTag(), LoadKeys<kType>(values));
      return FromBits(kHalf == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, Splat(0xFFFF0000)));
    } else {
      return LoadFloats<kType>(values + kHalf * kFloatLanes);
    }
  }

  Sums& sums_;
  Ints half_step_;
  Ints kept_bits_;
  Floats squares_ = hn::Zero(FloatTag());
  Floats squared_errors_ = hn::Zero(FloatTag());
  Floats largest_error_ = hn::Zero(FloatTag());
};

// Stands in for an ErrorMeter when no report is asked for, and compiles to nothing.
struct NoMeter {
  struct Sums {
    explicit Sums(const ElementFormat& /*format*/) {}
    static DirectionStatistics statistics() { return {}; }
  };

  NoMeter(const ElementFormat& /*format*/, Sums& /*sums*/) {}

  template <typename... Args>
  static void Tabulate(const Args&... /*scales*/) {}
  template <Dtype kType, typename... Args>
  void Measure(const Args&... /*block*/) {}
  void Finish() const {}
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
