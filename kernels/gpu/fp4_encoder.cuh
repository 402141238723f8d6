// From one thread's eight values to their FP4 codes, and the scale of their block.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/fp4_scale.h"
#include "mxq/kernels/gpu/error_meter.cuh"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

static_assert(kSearchRun == kLaneValues);

using Fp4Codes = Words<1, uint8_t>;

// Only ever used by a whole warp, in a thread block of at least 256.
class Fp4Encoder {
 public:
  struct Encoded {
    Fp4Codes codes;
    uint32_t scale;
  };

  // It has a barrier.
  MXQ_DEVICE Fp4Encoder(const Fp4Scaler& scaler, const float* tensor_scales, int group)
      : scaler_(scaler.is_nvfp4() ? scaler.Under(tensor_scales[group]) : scaler) {
    if (threadIdx.x <= scaler_.nan_scale()) table()[threadIdx.x] = scaler_.FactorsOf(threadIdx.x);
    __syncthreads();
  }

  MXQ_DEVICE int block_lanes() const { return scaler_.block_cols() / kLaneValues; }
  MXQ_DEVICE bool IsNan(uint32_t scale) const { return scale == scaler_.nan_scale(); }

  template <Dtype kType, typename Meter>
  MXQ_DEVICE Encoded Encode(const Values<kType>& row, bool searches, Meter& meter) const {
    uint32_t scale = scaler_.First(LargestOfBlock<kType>(row, block_lanes()) & 0x7FFFFFFF);
    if (searches) scale = Search<kType>(scaler_, row, scale);
    const ScaleFactors factors = table()[scale];
    const Floats values = Widen<kType>(row);
    Floats elements;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) elements.at[i] = Round(values.at[i], factors);
    if (!IsNan(scale)) meter.MeasureUnder(factors, E2M1().largest, values, elements);
    return {{{IsNan(scale) ? 0 : Pack(elements) | SignsOf(values)}}, scale};
  }

 private:
  static MXQ_DEVICE ScaleFactors* table() {
    __shared__ ScaleFactors of_scales[256];
    return of_scales;
  }

  // The magnitude of an element. Adding a number whose last bit is one step of e2m1 rounds to that.
  // Below 2, the step is that of 1.5. The sum is negative so that it never reaches a coarser
  // binade.
  static MXQ_DEVICE float Round(float value, ScaleFactors factors) {
    const float saturated = fminf(fabsf(value) * factors.inverse, E2M1().largest);
    const float binade = fmaxf(saturated, 1.5F);
    return fmaf(binade, 0x1p22F, fmaf(binade, -0x1p22F, saturated));
  }

  // Times 2^-126, an element has its code in bits 22 to 24.
  static MXQ_DEVICE uint32_t Pack(const Floats& elements) {
    const auto pair = [&](int i) {
      return __float_as_uint(elements.at[i] * 0x1p-126F) * 4 +
             __float_as_uint(elements.at[i + 1] * 0x1p-126F) * 64;
    };
    return TopBytes(pair(0), pair(2), pair(4), pair(6));
  }

  static MXQ_DEVICE uint32_t SignsOf(const Floats& values) {
    const auto of_every_other = [&](int first) {
      const auto bits = [&](int i) { return __float_as_uint(values.at[first + i]); };
      return TopBytes(bits(0), bits(2), bits(4), bits(6));
    };
    return (of_every_other(0) >> 4 & 0x08080808) | (of_every_other(1) & 0x80808080);
  }

  static MXQ_DEVICE uint32_t TopBytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    return PickBytes<0, 1, 4, 5>(PickBytes<3, 7, 0, 0>(a, b), PickBytes<3, 7, 0, 0>(c, d));
  }

  // That of the whole block, with each error times `unit`.
  static MXQ_DEVICE float SquaredError(const Floats& values, ScaleFactors factors, float unit,
                                       bool is_nvfp4) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) {
      const float error =
          (fabsf(values.at[i]) - Round(values.at[i], factors) * factors.factor) * unit;
      sum = i == 0 ? error * error : sum + error * error;
    }
    sum += ShuffleXor(sum, 1);
    return is_nvfp4 ? sum : sum + ShuffleXor(sum, 2);
  }

  // Under the NaN scale, every error is NaN, and none wins.
  template <Dtype kType>
  static MXQ_SELDOM uint32_t Search(Fp4Scaler scaler, Values<kType> row, int first) {
    const SearchRange range = scaler.range();
    const Floats values = Widen<kType>(row);
    const float unit = table()[first].inverse;
    int best = first;
    float to_beat = SquaredError(values, table()[first], unit, scaler.is_nvfp4()) * kSearchMargin;
#pragma unroll 1
    for (int step = -range.below; step <= range.above; step += step == -1 ? 2 : 1) {
      const int scale = range.Clamp(first + step);
      const float error = SquaredError(values, table()[scale], unit, scaler.is_nvfp4());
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
