// Between one thread's eight values and their codes.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// The scale byte of each of a thread's values. Rowwise they are all one, which the compiler sees.
struct Scales {
  uint32_t at[kLaneValues];

  static MXQ_DEVICE Scales Same(uint32_t scale) {
    Scales scales;
#pragma unroll
    for (uint32_t& each : scales.at) each = scale;
    return scales;
  }

  MXQ_DEVICE float value(int i) const { return __uint_as_float(ScaleBits(at[i])); }
  MXQ_DEVICE float inverse(int i) const { return __uint_as_float(InverseScaleBits(at[i])); }
};

template <Element kElement>
MXQ_DEVICE Codes EncodeAs(const Floats& scaled) {
  Codes codes;
#pragma unroll
  for (int i = 0; i < kLaneValues; i += 4) {
    codes.word[i / 4] = EncodePair<kElement>(scaled.at[i], scaled.at[i + 1]) |
                        uint32_t{EncodePair<kElement>(scaled.at[i + 2], scaled.at[i + 3])} << 16;
  }
  return codes;
}

template <Element kElement>
MXQ_DEVICE Floats ElementsAs(const Codes& codes) {
  Floats elements;
#pragma unroll
  for (int i = 0; i < kLaneValues; i += 2) {
    const float2 pair = DecodePair<kElement>(codes.word[i / 4] >> i % 4 * 8);
    elements.at[i] = pair.x;
    elements.at[i + 1] = pair.y;
  }
  return elements;
}

// The inverse of the NaN scale is NaN, which makes all of its block NaN.
MXQ_DEVICE Codes Encode(Element element, Floats values, const Scales& scales) {
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) values.at[i] *= scales.inverse(i);
  return element == Element::kE4M3 ? EncodeAs<Element::kE4M3>(values)
                                   : EncodeAs<Element::kE5M2>(values);
}

// What codes stand for before they are scaled.
MXQ_DEVICE Floats ElementsOf(Element element, const Codes& codes) {
  return element == Element::kE4M3 ? ElementsAs<Element::kE4M3>(codes)
                                   : ElementsAs<Element::kE5M2>(codes);
}

// The product of an element and a scale is exact in fp32, unless it overflows.
template <DType kType>
MXQ_DEVICE Values<kType> Decode(Element element, const Codes& codes, const Scales& scales) {
  const Floats elements = ElementsOf(element, codes);
  Floats values;
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) {
    const float value = elements.at[i] * scales.value(i);
    const bool saturates = fabsf(value) > LargestFinite(kType) && !isinf(elements.at[i]);
    values.at[i] = saturates ? copysignf(LargestFinite(kType), value) : value;
  }
  return Narrow<kType>(values);
}

}  // namespace mxq::gpu
