// From a lane's codes to its Fragments, in two ways that give the same bf16 as dequantize.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/decode.cuh"
#include "mxq/kernels/gpu/integer_codec.cuh"
#include "mxq/kernels/gpu/tensor_cores/instructions.cuh"

namespace mxq::gpu::tensor_cores {

// An element type, with what QuickDecoder needs of it. The host works these out, so that they take
// no registers, and so that `widen` stays a product: a shift would queue for the busiest unit.
struct Decoding {
  static constexpr int kBf16MantissaBits = 7;
  static constexpr uint32_t kEachByte = 0x01010101;
  static constexpr uint32_t kEachHalf = 0x00010001;
  static constexpr uint32_t kEachExponent = kEachHalf << kBf16MantissaBits;

  Decoding(const ElementFormat& element, bool has_e4m3_scales)
      : format(element),
        widen(1 << (kBf16MantissaBits - format.mantissa_bits)),
        kept_bits((0x8000 | 0x7F * widen) * kEachHalf),
        unbias((kF32Bias - format.bias) * kEachExponent),
        headroom((0x7F - format.largest_code) * kEachByte),
        most_scale(has_e4m3_scales ? FormatOf(Element::kE4M3).largest_code
                                   : kF32Bias + format.bias) {}

  ElementFormat format;
  uint32_t widen;
  uint32_t kept_bits;
  uint32_t unbias;
  uint32_t headroom;
  uint32_t most_scale;
};

// For any codes and scales.
class CarefulDecoder {
 public:
  static constexpr int kWordsAtOnce = 1;  // It is rarely used, so its code is kept short.

  MXQ_DEVICE explicit CarefulDecoder(const Decoding& decoding) : format_(decoding.format) {}

  // What Decode takes in place of a scale byte.
  static MXQ_DEVICE uint32_t Prepare(uint32_t scale) { return scale; }

  MXQ_DEVICE Fragment Decode(uint32_t codes, uint32_t scale) const {
    const auto values =
        Decoder<Dtype::kBf16>::Decode<IntegerCodec>(format_, {{codes}}, [=](int) { return scale; });
    return {{values.word[0], values.word[1]}};
  }

  static MXQ_DEVICE bool was_right() { return true; }

 private:
  const ElementFormat& format_;
};

// For e4m3 and e5m2, in fewer instructions than the GPU's own conversions take. A code's bits,
// moved to where a bf16 has them, are its value times 2^(bias - 127), and one multiplication
// undoes that and scales it. This is wrong for NaN and Inf, and for scales above 2^bias.
class QuickDecoder {
 public:
  static constexpr int kWordsAtOnce = 2;

  MXQ_DEVICE explicit QuickDecoder(const Decoding& decoding) : decoding_(decoding) {}

  MXQ_DEVICE void Note(uint32_t scale) { largest_scale_ = max(largest_scale_, scale); }

  MXQ_DEVICE uint32_t Prepare(uint32_t scale) {
    Note(scale);
    return scale * Decoding::kEachExponent + decoding_.unbias;
  }

  MXQ_DEVICE Fragment Decode(uint32_t codes, uint32_t factor) {
    // A magnitude above the largest carries into its sign.
    nonfinite_ |= (codes + decoding_.headroom) ^ codes;
    const auto decode = [&](uint32_t pair) {
      return MultiplyBf16Pairs(pair * decoding_.widen & decoding_.kept_bits, factor);
    };
    return {{decode(SignExtendPair<0>(codes)), decode(SignExtendPair<1>(codes))}};
  }

  // About all that it has decoded.
  MXQ_DEVICE bool was_right() const {
    return (nonfinite_ & kCodeSignBit * Decoding::kEachByte) == 0 &&
           largest_scale_ <= decoding_.most_scale;
  }

 private:
  const Decoding& decoding_;
  uint32_t nonfinite_ = 0;
  uint32_t largest_scale_ = 0;
};

}  // namespace mxq::gpu::tensor_cores
