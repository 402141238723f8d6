// From one thread's codes to their values.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/format/scale.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// Of `element`, a product that has passed what `kType` holds.
template <Dtype kType>
MXQ_DEVICE float Saturate(float element, float product) {
  const bool overflows = fabsf(product) > LargestFinite(kType) && !isinf(element);
  return overflows ? copysignf(LargestFinite(kType), product) : product;
}

// The elements in the lowest nibbles of `codes`.
template <int kCount>
MXQ_DEVICE FloatsOf<kCount> DecodeE2M1(uint32_t codes) {
  FloatsOf<kCount> elements;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int32_t at_top = static_cast<int32_t>(codes << (28 - 4 * i));
    elements.at[i] = __uint_as_float(at_top >> 6 & 0x81C00000) * 0x1p126F;
  }
  return elements;
}

// Elements of at most `largest` under a scale of any type.
template <Dtype kType, int kCount>
MXQ_DEVICE Values<kType, kCount> ValuesUnder(float factor, float largest,
                                             const FloatsOf<kCount>& elements) {
  FloatsOf<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.at[i] = elements.at[i] * factor;
  if (fabsf(factor) * largest > LargestFinite(kType)) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.at[i] = Saturate<kType>(elements.at[i], values.at[i]);
  }
  return Narrow<kType>(values);
}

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
      for (int i = 0; i < kValues; ++i)
        values.at[i] = Saturate<kType>(elements.at[i], values.at[i]);
    }
    return Narrow<kType>(values);
  }
};

// `kCount` values of a line of a matmul's FP4 operand, from `depth` on, without the tensor scale.
template <Dtype kType, int kCount>
MXQ_DEVICE Values<kType, kCount> DecodeFp4Run(const ProductOperand& operand, const Factor& factor,
                                              int line, int depth) {
  const int count = line < factor.lines ? min(factor.depth - depth, kCount) : 0;
  if (count <= 0) return {};
  const uint32_t codes = Words<1, uint8_t>::Load<false>(
                             factor.data + line * factor.row_stride + depth / 2, (count + 1) / 2)
                             .word[0];
  const uint32_t scale = factor.scales[factor.grid.Offset(line, operand.BlockOf(depth))];
  return ValuesUnder<kType>(FactorOf(operand.scale_type(), scale, /*tensor_scale=*/1),
                            E2M1().largest, DecodeE2M1<kCount>(codes));
}

}  // namespace mxq::gpu
