// FP8 conversion by the GPU's own instructions, with the interface of IntegerCodec.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/integer_codec.cuh"

namespace mxq::gpu {

// For the two element types of kFp8Instructions.
class InstructionCodec {
 public:
  static constexpr bool kEncodesNan = kInstructionsEncodeNan;

  template <Dtype kType>
  static MXQ_DEVICE Codes Encode(const ElementFormat& format, const Floats& scaled) {
    return format.mantissa_bits == 3 ? EncodeAs<3>(scaled) : EncodeAs<2>(scaled);
  }

  template <int kWords>
  static MXQ_DEVICE FloatsOf<4 * kWords> Decode(const ElementFormat& format,
                                                const Words<kWords, uint8_t>& codes) {
    return format.mantissa_bits == 3 ? DecodeAs<3>(codes) : DecodeAs<2>(codes);
  }

 private:
  template <int kMantissaBits>
  static MXQ_DEVICE Codes EncodeAs(const Floats& scaled) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < kLaneValues; i += 4) {
      codes.word[i / 4] = EncodeQuad<kMantissaBits>(scaled.at[i], scaled.at[i + 1],
                                                    scaled.at[i + 2], scaled.at[i + 3]);
    }
    return codes;
  }

  template <int kMantissaBits, int kWords>
  static MXQ_DEVICE FloatsOf<4 * kWords> DecodeAs(const Words<kWords, uint8_t>& codes) {
    FloatsOf<4 * kWords> elements;
#pragma unroll
    for (int i = 0; i < 4 * kWords; i += 2) {
      const float2 pair = i % 4 == 0 ? DecodePair<kMantissaBits, false>(codes.word[i / 4])
                                     : DecodePair<kMantissaBits, true>(codes.word[i / 4]);
      elements.at[i] = pair.x;
      elements.at[i + 1] = pair.y;
    }
    return elements;
  }
};

// A kernel has one name on every architecture, so it exists for those without instructions too.
struct HardwareCodec : std::conditional_t<kFp8Instructions == Fp8Instructions::kNone, IntegerCodec,
                                          InstructionCodec> {};

// Calls `function` with `dtype` as a compile-time constant.
template <typename Function>
auto Dispatch(Dtype dtype, const Function& function) {
  using enum Dtype;
  if (dtype == kBf16) return function(std::integral_constant<Dtype, kBf16>());
  if (dtype == kF16) return function(std::integral_constant<Dtype, kF16>());
  return function(std::integral_constant<Dtype, kF32>());
}

// Likewise with the matrix's, and with its codec.
template <typename Function>
auto Dispatch(const Matrix& matrix, const Function& function) {
  const auto with_type = [&](auto codec) {
    return Dispatch(matrix.dtype, [&](auto type) { return function(type, codec); });
  };
  return matrix.hardware_codec ? with_type(HardwareCodec()) : with_type(IntegerCodec());
}

}  // namespace mxq::gpu
