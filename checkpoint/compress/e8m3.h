// Floats cut to a sign, 8 bits of exponent and 3 of mantissa.
//
// This suits Adam's moments. Once packed it is as small as MXFP8, but no value shares a scale with
// another, so one that is a millionth of its neighbour keeps its precision, and its step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "mxq/kernels/format/element.h"

namespace mxq::checkpoint {

// The bits of the nearest such fp32, ties to even. Zero, Inf and NaN stay what they are, and no
// other value becomes one of them.
constexpr uint32_t RoundToE8M3(uint32_t bits) {
  constexpr int32_t kStep = 1 << (kF32MantissaBits - 3);
  constexpr int32_t kInf = kF32InfBits;
  const auto magnitude = static_cast<int32_t>(bits & INT32_MAX);
  const int32_t held = std::clamp(magnitude, kStep, kInf - kStep);
  const int32_t nearest = (held + kStep / 2 - 1 + (held / kStep & 1)) & -kStep;
  const int32_t special = magnitude > kInf ? static_cast<int32_t>(kF32NanBits) : magnitude;
  return (bits ^ magnitude) | (magnitude == 0 || magnitude >= kInf ? special : nearest);
}

// The payload has a byte for each exponent, and then half a byte for each sign and mantissa.
constexpr int64_t E8M3Bytes(int64_t values) { return values + (values + 1) / 2; }

// The values are bf16 or fp32, by their width.
void EncodeE8M3(std::span<const std::byte> values, int width, std::span<std::byte> payload);
void DecodeE8M3(std::span<const std::byte> payload, int width, std::span<std::byte> values);

}  // namespace mxq::checkpoint
