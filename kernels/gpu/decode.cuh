// From one thread's codes to their values.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

template <Element kElement, int kWords>
MXQ_DEVICE FloatsOf<4 * kWords> ElementsAs(const Words<kWords, uint8_t>& codes) {
  FloatsOf<4 * kWords> elements;
#pragma unroll
  for (int i = 0; i < 4 * kWords; i += 2) {
    const float2 pair = DecodePair<kElement>(codes.word[i / 4] >> i % 4 * 8);
    elements.at[i] = pair.x;
    elements.at[i + 1] = pair.y;
  }
  return elements;
}

// What codes stand for before they are scaled.
template <int kWords>
MXQ_DEVICE FloatsOf<4 * kWords> ElementsOf(Element element, const Words<kWords, uint8_t>& codes) {
  return element == Element::kE4M3 ? ElementsAs<Element::kE4M3>(codes)
                                   : ElementsAs<Element::kE5M2>(codes);
}

// A thread decodes 16 bytes of values at a time. With more, each of its stores would write half of
// a memory sector, at half the speed.
template <DType kType>
struct Decoder {
  static constexpr int kValues = 16 / SizeOf(kType);
  using Codes = Words<kValues / 4, uint8_t>;

  // `scale_of(i)` gives the scale byte of the `i`th code.
  template <typename ScaleOf>
  static MXQ_DEVICE auto Decode(Element element, const Codes& codes, const ScaleOf& scale_of) {
    const FloatsOf<kValues> elements = ElementsOf(element, codes);
    FloatsOf<kValues> values;
    uint32_t largest_scale = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      // Exact, unless it overflows.
      values.at[i] = elements.at[i] * __uint_as_float(ScaleBits(scale_of(i)));
      largest_scale = max(largest_scale, scale_of(i));
    }
    constexpr int kLargestExponent = kType == DType::kF16 ? 15 : 127;
    if (largest_scale > kF32Bias + kLargestExponent - FormatOf(element).emax) {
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
