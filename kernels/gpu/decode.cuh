// From one thread's codes to their values.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// A thread decodes 16 bytes of values at a time. With more, each of its stores would write half of
// a memory sector, at half the speed.
template <Dtype kType>
struct Decoder {
  static constexpr int kValues = 16 / SizeOf(kType);
  using Codes = Words<kValues / 4, uint8_t>;

  // `scale_of(i)` gives the scale byte of the `i`th code.
  template <typename Codec, typename ScaleOf>
  static MXQ_DEVICE auto Decode(const ElementFormat& format, const Codes& codes,
                                const ScaleOf& scale_of) {
    const FloatsOf<kValues> elements = Codec::Decode(format, codes);
    FloatsOf<kValues> values;
    uint32_t largest_scale = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      // Exact, unless it overflows.
      values.at[i] = elements.at[i] * __uint_as_float(ScaleBits(scale_of(i)));
      largest_scale = max(largest_scale, scale_of(i));
    }
    constexpr int kLargestExponent = kType == Dtype::kF16 ? 15 : 127;
    if (static_cast<int>(largest_scale) > kF32Bias + kLargestExponent - format.emax) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) values.at[i] = Saturate(elements.at[i], values.at[i]);
    }
    return Narrow<kType>(values);
  }

 private:
  static MXQ_DEVICE float Saturate(float element, float value) {
    const bool overflows = fabsf(value) > LargestFinite(kType) && !isinf(element);
    return overflows ? copysignf(LargestFinite(kType), value) : value;
  }
};

}  // namespace mxq::gpu
