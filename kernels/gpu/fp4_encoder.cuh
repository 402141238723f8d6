// From one thread's values to their FP4 codes, and the scale of their block.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/fp4_scale.h"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

static_assert(kSearchRun == kLaneValues);

// Consecutive values of a block, in runs of eight.
template <Dtype kType, int kRuns>
struct Runs {
  Values<kType> at[kRuns];
};

// Those of the columns of some runs, of which the row has the first `count`.
struct ColumnWeights {
  const float* first;
  int count;
};

// Only ever used by a whole warp, in a thread block of at least 256.
class Fp4Encoder {
 public:
  template <int kRuns>
  struct Encoded {
    Words<kRuns, uint8_t> codes;
    uint32_t scale;
  };

  // It has a barrier.
  MXQ_DEVICE Fp4Encoder(const Fp4Scaler& scaler, const float* tensor_scales, int group)
      : scaler_(scaler.is_nvfp4() ? scaler.Under(tensor_scales[group]) : scaler) {
    if (threadIdx.x <= scaler_.nan_scale()) table()[threadIdx.x] = scaler_.FactorsOf(threadIdx.x);
    __syncthreads();
  }

  MXQ_DEVICE int block_runs() const { return scaler_.block_cols() / kLaneValues; }
  MXQ_DEVICE bool IsNan(uint32_t scale) const { return scale == scaler_.nan_scale(); }

  template <Dtype kType, int kRuns, typename Meter>
  MXQ_DEVICE Encoded<kRuns> Encode(const Runs<kType, kRuns>& runs, bool searches, Meter& meter,
                                   ColumnWeights weights = {}) const {
    Values<kType> largest = runs.at[0];
#pragma unroll
    for (int run = 1; run < kRuns; ++run) largest = Larger<kType>(largest, runs.at[run]);
    const uint32_t amax_bits = LargestOfBlock<kType>(largest, block_runs() / kRuns) & 0x7FFFFFFF;
    uint32_t scale = scaler_.First(amax_bits);
    if (searches) {
      scale = weights.first != nullptr ? Search<true>(scaler_, runs, scale, weights)
                                       : Search<false>(scaler_, runs, scale, {});
    }
    Encoded<kRuns> encoded = {{}, scale};
    if (IsNan(scale)) return encoded;
    const ScaleFactors factors = table()[scale];
    Floats elements[kRuns];
    const auto for_each_value = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < kRuns * kLaneValues; ++i) {
        const int run = i / kLaneValues;
        visit(elements[run].at[i % kLaneValues], Widen<kType>(runs.at[run]).at[i % kLaneValues]);
      }
    };
    for_each_value(
        [&](float& element, float value) { element = Round(fabsf(value) * factors.inverse); });
    // The usual rules never come here, and a minimum queues for the busiest unit.
    if (__uint_as_float(amax_bits) * factors.inverse >= kFirstToOverflow)
      for_each_value(
          [](float& element, float) { element = fminf(fabsf(element), E2M1().largest); });
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      meter.MeasureUnder(factors, E2M1().largest, Widen<kType>(runs.at[run]), elements[run]);
      encoded.codes.word[run] = Pack(elements[run]) | SignsOf<kType>(runs.at[run]);
    }
    return encoded;
  }

 private:
  static constexpr float kFirstToOverflow = 7;

  static MXQ_DEVICE ScaleFactors* table() {
    __shared__ ScaleFactors of_scales[256];
    return of_scales;
  }

  // To e2m1, without saturating. Adding a number whose last bit is one step rounds to that. Below
  // 2, the step is that of 1.5. The sum is negative so that it never reaches a coarser binade.
  static MXQ_DEVICE float Round(float magnitude) {
    const float binade = fmaxf(magnitude, 1.5F);
    return fmaf(binade, 0x1p22F, fmaf(binade, -0x1p22F, magnitude));
  }

  // Times 2^-126, an element has its code in bits 22 to 24.
  static MXQ_DEVICE uint32_t Pack(const Floats& elements) {
    const auto pair = [&](int i) {
      return __float_as_uint(elements.at[i] * 0x1p-126F) * 4 +
             __float_as_uint(elements.at[i + 1] * 0x1p-126F) * 64;
    };
    return TopBytes(pair(0), pair(2), pair(4), pair(6));
  }

  template <Dtype kType>
  static MXQ_DEVICE uint32_t SignsOf(const Values<kType>& run) {
    const uint32_t* word = run.word;
    uint32_t even = 0;
    uint32_t odd = 0;
    if constexpr (kType == Dtype::kF32) {
      even = TopBytes(word[0], word[2], word[4], word[6]);
      odd = TopBytes(word[1], word[3], word[5], word[7]);
    } else {
      const uint32_t low = PickBytes<1, 5, 3, 7>(word[0], word[1]);
      const uint32_t high = PickBytes<1, 5, 3, 7>(word[2], word[3]);
      even = PickBytes<0, 1, 4, 5>(low, high);
      odd = PickBytes<2, 3, 6, 7>(low, high);
    }
    return (even >> 4 & 0x08080808) | (odd & 0x80808080);
  }

  static MXQ_DEVICE uint32_t TopBytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return PickBytes<0, 1, 4, 5>(PickBytes<3, 7, 0, 0>(a, b), PickBytes<3, 7, 0, 0>(c, d));
  }

  // With each error times `unit`, and its square times any weight.
  template <bool kWeighs>
  static MXQ_DEVICE float SquaredError(const Floats& values, const Floats& weights,
                                       ScaleFactors factors, float unit) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const float magnitude = fabsf(values.at[i]);
      const float element = Round(fminf(magnitude * factors.inverse, E2M1().largest));
      const float error = (magnitude - element * factors.factor) * unit;
      const float term = kWeighs ? error * error * weights.at[i] : error * error;
      sum = i == 0 ? term : sum + term;
    }
    return sum;
  }

  // Under the NaN scale, every error is NaN, and none wins.
  template <bool kWeighs, Dtype kType, int kRuns>
  static MXQ_SELDOM uint32_t Search(Fp4Scaler scaler, Runs<kType, kRuns> runs, int first,
                                    ColumnWeights of_columns) {
    static_assert(kRuns <= 2);
    Floats weights[kRuns] = {};
#pragma unroll
    for (int run = 0; run < kRuns && kWeighs; ++run) {
      weights[run] = Widen<Dtype::kF32>(Values<Dtype::kF32>::Load<false>(
          reinterpret_cast<const Stored<Dtype::kF32>*>(of_columns.first) + run * kLaneValues,
          of_columns.count - run * kLaneValues));
    }
    const SearchRange range = scaler.range();
    const float unit = table()[first].inverse;
    const auto error_of_block = [&](int scale) {
      const auto of_run = [&](int run) {
        return SquaredError<kWeighs>(Widen<kType>(runs.at[run]), weights[run], table()[scale],
                                     unit);
      };
      float sum = of_run(0);
      sum += kRuns == 2 ? of_run(kRuns - 1) : ShuffleXor(sum, 1);
      return scaler.is_nvfp4() ? sum : sum + ShuffleXor(sum, 2 / kRuns);
    };
    int best = first;
    float to_beat = error_of_block(first) * kSearchMargin;
#pragma unroll 1
    for (int step = -range.below; step <= range.above; step += step == -1 ? 2 : 1) {
      const int scale = range.Clamp(first + step);
      const float error = error_of_block(scale);
      best = error < to_beat ? scale : best;
      to_beat = error < to_beat ? error : to_beat;
    }
    return best;
  }

  const Fp4Scaler scaler_;
};

// The largest finite magnitude among a warp's values.
class LargestFiniteValue {
 public:
  template <Dtype kType>
  MXQ_DEVICE void Take(const Values<kType>& row) {
    const Floats values = Widen<kType>(row);
#pragma unroll
    for (const float value : values.at) largest_ = fmaxf(largest_, fmaf(value, 0, fabsf(value)));
  }

  // Few warps have news, so few need an atomic.
  MXQ_DEVICE void Raise(uint32_t& maximum) const {
    const uint32_t bits = LargestOfWarp(__float_as_uint(largest_));
    if (threadIdx.x % kWarpLanes == 0 && bits > static_cast<volatile uint32_t&>(maximum))
      atomicMax(&maximum, bits);
  }

 private:
  float largest_ = 0;
};

}  // namespace mxq::gpu
