// The statistics of a launch, gathered while values and codes are in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/gpu/encode.cuh"

namespace mxq::gpu {

// Stands in for an ErrorMeter when no report is asked for, and compiles to nothing.
struct NoMeter {
  template <Dtype kType, typename Codec>
  MXQ_DEVICE void Measure(const ElementFormat&, bool, const Values<kType>&, const Scales&,
                          const Codes&) {}

  MXQ_DEVICE void MeasureUnder(ScaleFactors, float, const Floats&, const Floats&) {}

  template <int kThreads>
  struct Board {
    MXQ_DEVICE void Post(const NoMeter&) {}
    MXQ_DEVICE void AddTo(DirectionStatistics*) const {}
  };
};

class ErrorMeter {
 public:
  // In fp32, unless a square may have overflowed or been lost there, or a scale is NaN.
  template <Dtype kType, typename Codec>
  MXQ_DEVICE void Measure(const ElementFormat& format, bool may_clip, const Values<kType>& row,
                          const Scales& scales, const Codes& codes) {
    const Floats values = Widen<kType>(row);
    const Floats elements = Codec::Decode(format, codes);
    float squares = 0;
    float squared_errors = 0;
    float largest_error = totals_.largest_error;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      // The least scale comes out as zero, under which no error is large enough to count here.
      const float scale =
          __uint_as_float(InverseScaleBits(0) - __float_as_uint(scales.at[i].inverse));
      const float error = fmaf(-elements.at[i], scale, values.at[i]);
      squares = fmaf(values.at[i], values.at[i], squares);
      squared_errors = fmaf(error, error, squared_errors);
      largest_error = fmaxf(largest_error, fabsf(error));
    }
    const bool is_accurate = squared_errors >= 0x1p-100F && squares <= 0x1p100F;
    if (is_accurate) {
      squares_ += squares;
      squared_errors_ += squared_errors;
      totals_.largest_error = largest_error;
    }
    if (!is_accurate || may_clip || HasZero(codes)) {
      totals_ = AddTheRest<kType, Codec>(totals_, format, !is_accurate, row, scales, codes);
    }
  }

  // For a scale that is finite, and need be no power of two. The signs of `elements` do not count.
  MXQ_DEVICE void MeasureUnder(ScaleFactors scale, float largest, const Floats& values,
                               const Floats& elements) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const float value = fabsf(values.at[i]);
      const float decoded = fminf(fabsf(elements.at[i]) * scale.factor, LargestFinite(Dtype::kF32));
      const float error = fabsf(value - decoded);
      totals_.squares = fma(double{value}, double{value}, totals_.squares);
      totals_.squared_errors = fma(double{error}, double{error}, totals_.squared_errors);
      totals_.largest_error = fmaxf(totals_.largest_error, error);
      totals_.counts += (value * scale.inverse > largest) * kOneClipped +
                        (value != 0 && decoded == 0) * kOneFlushed;
    }
  }

  // In shared memory. Every thread of the thread block posts its meter, and after a barrier, calls
  // AddTo. One of them adds for all.
  template <int kThreads>
  class Board;

 private:
  // Two counts share a word and its shuffles. A thread block has fewer than 2^16 values.
  static constexpr uint32_t kOneClipped = 1;
  static constexpr uint32_t kOneFlushed = 1 << 16;

  struct Totals {
    double squares;
    double squared_errors;
    float largest_error;
    uint32_t counts;

    MXQ_DEVICE void SumOverLanes(int lanes) {
#pragma unroll
      for (int mask = 1; mask < lanes; mask *= 2) {
        squares += ShuffleXor(squares, mask);
        squared_errors += ShuffleXor(squared_errors, mask);
        largest_error = fmaxf(largest_error, ShuffleXor(largest_error, mask));
        counts += ShuffleXor(counts, mask);
      }
    }

    MXQ_DEVICE void AddAtomically(DirectionStatistics& statistics) const {
      atomicAdd(&statistics.sum_squares, squares);
      atomicAdd(&statistics.sum_squared_error, squared_errors);
      // Doubles that are not negative order as their bits do.
      atomicMax(reinterpret_cast<unsigned long long*>(&statistics.max_abs_error),
                static_cast<unsigned long long>(__double_as_longlong(largest_error)));
      const uint32_t clipped = counts % kOneFlushed;
      const uint32_t flushed = counts / kOneFlushed;
      if (clipped > 0) AtomicAdd(statistics.clipped_values, clipped);
      if (flushed > 0) AtomicAdd(statistics.flushed_values, flushed);
    }
  };

  // The counts, and with `has_sums`, all else.
  template <Dtype kType, typename Codec>
  static MXQ_SELDOM Totals AddTheRest(Totals totals, ElementFormat format, bool has_sums,
                                      Values<kType> row, Scales scales, Codes codes) {
    const Floats values = Widen<kType>(row);
    const Floats elements = Codec::Decode(format, codes);
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      // Under the NaN scale, both fail.
      const bool clipped = fabsf(values.at[i] * scales.at[i].inverse) > format.largest;
      const bool flushed = values.at[i] != 0 && elements.at[i] == 0;
      totals.counts += clipped * kOneClipped + flushed * kOneFlushed;
    }
    if (!has_sums) return totals;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const Scale& scale = scales.at[i];
      const float value = scale.is_nan() ? 0 : values.at[i];
      // Fused, because a decoded value can be 2^128. The result is exact.
      const float error =
          scale.is_nan() ? 0
                         : fmaf(-elements.at[i], __uint_as_float(ScaleBits(scale.byte())), value);
      // In fp64, where the square of every fp32 fits.
      totals.squares += double{value} * value;
      totals.squared_errors += double{error} * error;
      totals.largest_error = fmaxf(totals.largest_error, fabsf(error));
    }
    return totals;
  }

  static MXQ_DEVICE bool HasZero(const Codes& codes) {
    const auto mark_nonzero = [](uint32_t word) { return (word & 0x7F7F7F7F) + 0x7F7F7F7F; };
    return (mark_nonzero(codes.word[0]) & mark_nonzero(codes.word[1]) & 0x80808080) != 0x80808080;
  }

  Totals totals_ = {};
  float squares_ = 0;
  float squared_errors_ = 0;
};

template <int kThreads>
class ErrorMeter::Board {
 public:
  MXQ_DEVICE void Post(const ErrorMeter& meter) {
    Totals totals = meter.totals_;
    totals.squares += meter.squares_;
    totals.squared_errors += meter.squared_errors_;
    totals.SumOverLanes(kWarpLanes);
    if (threadIdx.x % kWarpLanes == 0) of_warps_[threadIdx.x / kWarpLanes] = totals;
  }

  MXQ_DEVICE void AddTo(DirectionStatistics* statistics) const {
    if (threadIdx.x >= kWarpLanes) return;
    Totals all = of_warps_[threadIdx.x % kWarps];
    all.SumOverLanes(kWarps);
    if (threadIdx.x == 0) all.AddAtomically(*statistics);
  }

 private:
  static constexpr int kWarps = kThreads / kWarpLanes;

  Totals of_warps_[kWarps];
};

// For a kernel with one meter in each thread. All of its threads call this.
template <int kThreads, typename Meter>
MXQ_DEVICE void Report(const Meter& meter, DirectionStatistics* statistics) {
  if constexpr (!std::is_same_v<Meter, NoMeter>) {
    __shared__ typename Meter::template Board<kThreads> board;
    board.Post(meter);
    __syncthreads();
    board.AddTo(statistics);
  }
}

}  // namespace mxq::gpu
