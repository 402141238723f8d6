// The statistics of a launch, gathered while values and codes are in registers.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/gpu/encode.cuh"

namespace mxq::gpu {

// For the one thread that stores a block's scale.
MXQ_DEVICE void CountIfNonfinite(uint32_t scale, DirectionStatistics* statistics) {
  if (scale == kNanScale && statistics != nullptr) AtomicAdd(statistics->nonfinite_blocks, 1);
}

// Stands in for an ErrorMeter when no report is asked for, and compiles to nothing.
struct NoMeter {
  template <typename Codec>
  MXQ_DEVICE void Measure(const ElementFormat&, const Floats&, const Scales&, const Codes&) {}

  template <int kThreads>
  struct Board {
    MXQ_DEVICE void Post(const NoMeter&) {}
    MXQ_DEVICE void AddTo(DirectionStatistics*) const {}
  };
};

class ErrorMeter {
 public:
  template <typename Codec>
  MXQ_DEVICE void Measure(const ElementFormat& format, const Floats& values, const Scales& scales,
                          const Codes& codes) {
    const Floats elements = Codec::Decode(format, codes);
    if (!MeasureQuickly(format, values, scales, codes, elements)) {
      MeasureCarefully(format, values, scales, elements);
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

  // In fp32. False, with nothing added, if a square may have overflowed or been lost, or
  // if a scale is NaN.
  MXQ_DEVICE bool MeasureQuickly(const ElementFormat& format, const Floats& values,
                                 const Scales& scales, const Codes& codes, const Floats& elements) {
    float squares = 0;
    float squared_errors = 0;
    float largest_error = totals_.largest_error;
    float largest_scaled = 0;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const float error = fmaf(-elements.at[i], scales.value(i), values.at[i]);
      squares = fmaf(values.at[i], values.at[i], squares);
      squared_errors = fmaf(error, error, squared_errors);
      largest_error = fmaxf(largest_error, fabsf(error));
      largest_scaled = fmaxf(largest_scaled, fabsf(values.at[i] * scales.inverse(i)));
    }
    if (!(squared_errors >= 0x1p-100F && squares <= 0x1p100F)) return false;
    squares_ += squares;
    squared_errors_ += squared_errors;
    totals_.largest_error = largest_error;
    if (largest_scaled > format.largest || HasZero(codes)) Count(format, values, scales, elements);
    return true;
  }

  MXQ_DEVICE void MeasureCarefully(const ElementFormat& format, const Floats& values,
                                   const Scales& scales, const Floats& elements) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const bool finite = scales.at[i] != kNanScale;
      const float value = finite ? values.at[i] : 0;
      // Fused, because a decoded value can be 2^128. The result is exact.
      const float error = finite ? fmaf(-elements.at[i], scales.value(i), value) : 0;
      // In fp64, where the square of every fp32 fits.
      totals_.squares += double{value} * value;
      totals_.squared_errors += double{error} * error;
      totals_.largest_error = fmaxf(totals_.largest_error, fabsf(error));
    }
    Count(format, values, scales, elements);
  }

  // Under the NaN scale, every comparison fails.
  MXQ_DEVICE void Count(const ElementFormat& format, const Floats& values, const Scales& scales,
                        const Floats& elements) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const bool clipped = fabsf(values.at[i] * scales.inverse(i)) > format.largest;
      const bool flushed = values.at[i] != 0 && elements.at[i] == 0;
      totals_.counts += clipped * kOneClipped + flushed * kOneFlushed;
    }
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

}  // namespace mxq::gpu
