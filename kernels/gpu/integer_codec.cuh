// FP8 conversion for any element type on any GPU.
//
// Times 2^(bias - 127), a value has the element type's exponent field, and is subnormal in fp32
// just where it is in FP8. Its code is then a run of its bits, which integer arithmetic rounds and
// saturates two at a time, and signs and checks four at a time.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

class IntegerCodec {
 public:
  static constexpr bool kEncodesNan = false;

  // `scaled` holds values of `kType` times powers of two. A NaN gives any code.
  template <Dtype kType>
  static MXQ_DEVICE Codes Encode(const ElementFormat& format, const Floats& scaled) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < kLaneValues; i += 4) {
      const Pair low = RoundPair<kType>(format, scaled.at[i], scaled.at[i + 1]);
      const Pair high = RoundPair<kType>(format, scaled.at[i + 2], scaled.at[i + 3]);
      const uint32_t magnitudes = PickBytes<1, 3, 5, 7>(low.magnitudes, high.magnitudes);
      const uint32_t signs = PickBytes<1, 3, 5, 7>(low.signs, high.signs);
      const uint32_t may_have_sign = format.has_negative_zero() ? ~0U : MarkAbove(0, magnitudes);
      codes.word[i / 4] = magnitudes | (signs & may_have_sign & kSigns);
    }
    return codes;
  }

  template <int kWords>
  static MXQ_DEVICE FloatsOf<4 * kWords> Decode(const ElementFormat& format,
                                                const Words<kWords, uint8_t>& codes) {
    FloatsOf<4 * kWords> elements;
    uint32_t any_nonfinite = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      WidenPair(format, PickBytes<4, 0, 4, 1>(codes.word[i], 0), &elements.at[4 * i]);
      WidenPair(format, PickBytes<4, 2, 4, 3>(codes.word[i], 0), &elements.at[4 * i + 2]);
      any_nonfinite |= MarkNonfinite(format, codes.word[i]);
    }
    if (any_nonfinite == 0) return elements;
#pragma unroll
    for (int i = 0; i < 4 * kWords; ++i) {
      const uint32_t code = codes.item(i);
      if (MarkNonfinite(format, code) != 0) elements.at[i] = Nonfinite(format, code);
    }
    return elements;
  }

 private:
  static constexpr uint32_t kEachByte = 0x01010101;
  static constexpr uint32_t kEachHalf = 0x00010001;
  static constexpr uint32_t kSigns = kCodeSignBit * kEachByte;

  // Each in the upper bytes of its two halves.
  struct Pair {
    uint32_t magnitudes;
    uint32_t signs;
  };

  template <Dtype kType>
  static MXQ_DEVICE uint32_t Rebias(const ElementFormat& format, float scaled) {
    uint32_t bits = __float_as_uint(scaled);
    // A subnormal product would round the last bits off, perhaps onto a tie. One bit stands in.
    if constexpr (kType == Dtype::kF32) bits = (bits | ((bits & 0xFF) + 0xFF)) & ~0xFFU;
    return __float_as_uint(__uint_as_float(bits) *
                           __uint_as_float(format.bias << kF32MantissaBits));
  }

  template <Dtype kType>
  static MXQ_DEVICE Pair RoundPair(const ElementFormat& format, float low, float high) {
    const uint32_t a = Rebias<kType>(format, low);
    const uint32_t b = Rebias<kType>(format, high);
    const uint32_t tops = PickBytes<2, 3, 6, 7>(a, b);
    // Rounding only asks whether any of the last three bits is set, so they stand for the rest too.
    const uint32_t inexact = MinOfHalves(PickBytes<0, 1, 4, 5>(a, b), 7 * kEachHalf);
    const uint32_t largest = (format.largest_code << (7 - format.mantissa_bits)) * kEachHalf;
    const uint32_t saturated = MinOfHalves((tops & 0x7FFF * kEachHalf) | inexact, largest);
    const uint32_t exact = saturated << (1 + format.mantissa_bits);
    const uint32_t odd = exact >> 8 & kEachHalf;
    return {.magnitudes = exact + 0x7F * kEachHalf + odd, .signs = tops};
  }

  // `pair` has a code in the upper byte of each half.
  static MXQ_DEVICE void WidenPair(const ElementFormat& format, uint32_t pair, float* elements) {
    const uint32_t tops = (pair & kSigns) | (pair & ~kSigns) >> (1 + format.mantissa_bits);
    const float unbias = __uint_as_float((2 * kF32Bias - format.bias) << kF32MantissaBits);
    elements[0] = __uint_as_float(tops << 16) * unbias;
    elements[1] = __uint_as_float(tops & 0xFFFF0000) * unbias;
  }

  // Sets the top bit of each byte whose seven-bit magnitude is above `limit`, and spoils the rest.
  static MXQ_DEVICE uint32_t MarkAbove(uint32_t limit, uint32_t magnitudes) {
    return magnitudes + (0x7F - limit) * kEachByte;
  }

  static MXQ_DEVICE uint32_t MarkNonfinite(const ElementFormat& format, uint32_t codes) {
    const uint32_t magnitudes = codes & ~kSigns;
    return kSigns & (format.has_negative_zero() ? MarkAbove(format.largest_code, magnitudes)
                                                : codes & ~MarkAbove(0, magnitudes));
  }

  static MXQ_DEVICE float Nonfinite(const ElementFormat& format, uint32_t code) {
    const uint32_t sign = code & kCodeSignBit;
    const bool is_inf = format.has_inf && code - sign == format.largest_code + 1U;
    return __uint_as_float(is_inf ? sign << 24 | kF32InfBits : kF32NanBits);
  }
};

}  // namespace mxq::gpu
