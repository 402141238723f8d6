#include "mxq/checkpoint/safetensors/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "mxq/kernels/format/scale.h"

namespace mxq::checkpoint {
namespace {

// A float with fewer exponent bits than fp32. It has no branch, so that loops over it vectorize.
template <int kBits, int kMantissaBits, int kLargest, bool kHasInf>
uint32_t WidenSmall(uint32_t code) {
  constexpr int kBias = (1 << (kBits - kMantissaBits - 2)) - 1;
  constexpr float kLeast = 1.0F / (1 << (kBias - 1 + kMantissaBits));
  const int32_t magnitude = code & ((1 << (kBits - 1)) - 1);
  const auto pick = [](bool first, uint32_t a, uint32_t b) {
    return b ^ ((a ^ b) & -uint32_t{first});
  };
  const uint32_t normal =
      (magnitude << (kF32MantissaBits - kMantissaBits)) + ((kF32Bias - kBias) << kF32MantissaBits);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * kLeast);
  const uint32_t finite = pick(magnitude < 1 << kMantissaBits, subnormal, normal);
  const uint32_t nonfinite = pick(kHasInf && magnitude == kLargest + 1, kF32InfBits, kF32NanBits);
  return pick(magnitude > kLargest, nonfinite, finite) | (code ^ magnitude) << (32 - kBits);
}

template <typename Code, typename ToBits>
void WidenEach(const std::byte* bytes, std::span<float> floats, ToBits to_bits) {
  for (size_t i = 0; i < floats.size(); ++i) {
    Code code;
    std::memcpy(&code, bytes + i * sizeof(code), sizeof(code));
    floats[i] = std::bit_cast<float>(to_bits(code));
  }
}

// Magnitudes order as their bits do, and those from `inf` on are not finite.
template <typename Bits>
float LargestBelow(StoredType type, Bits inf, std::span<const std::byte> bytes) {
  Bits largest = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, &bytes[at], sizeof(bits));
    bits &= std::numeric_limits<Bits>::max();
    largest = std::max(largest, static_cast<Bits>(bits & -Bits{bits < inf}));
  }
  float value = 0;
  Widen(type, reinterpret_cast<const std::byte*>(&largest), {&value, 1});
  return value;
}

}  // namespace

float LargestFiniteIn(Dtype dtype, std::span<const std::byte> bytes) {
  const StoredType type = StoredTypeOf(dtype);
  if (dtype == Dtype::kF32) return LargestBelow<int32_t>(type, kF32InfBits, bytes);
  return LargestBelow<int16_t>(type, dtype == Dtype::kBf16 ? 0x7F80 : 0x7C00, bytes);
}

bool CanWiden(StoredType type) {
  return AsDtype(type) || type == StoredType::kF8E4M3 || type == StoredType::kF8E8M0;
}

void Widen(StoredType type, const std::byte* bytes, std::span<float> floats) {
  switch (type) {
    case StoredType::kBf16:
      return WidenEach<uint16_t>(bytes, floats, [](uint32_t code) { return code << 16; });
    case StoredType::kF16:
      return WidenEach<uint16_t>(bytes, floats, WidenSmall<16, 10, 0x7BFF, true>);
    case StoredType::kF8E4M3:
      return WidenEach<uint8_t>(bytes, floats, WidenSmall<8, 3, 0x7E, false>);
    case StoredType::kF8E8M0:
      return WidenEach<uint8_t>(bytes, floats, ScaleBits);
    default:
      return WidenEach<uint32_t>(bytes, floats, [](uint32_t code) { return code; });
  }
}

DirectionStatistics MeasureError(std::span<const float> originals, std::span<const float> values) {
  DirectionStatistics statistics;
  for (size_t i = 0; i < values.size(); ++i) {
    const double original = originals[i];
    const double value = values[i];
    if (!std::isfinite(original) || !std::isfinite(value)) {
      if (original == value || (std::isnan(original) && std::isnan(value))) continue;
      return {.nonfinite_blocks = 1};
    }
    const double error = std::abs(value - original);
    statistics.sum_squares += original * original;
    statistics.sum_squared_error += error * error;
    statistics.max_abs_error = std::max(statistics.max_abs_error, error);
    statistics.flushed_values += original != 0 && value == 0 ? 1 : 0;
  }
  return statistics;
}

std::optional<std::byte> NarrowToE8M0(float scale) {
  const auto bits = std::bit_cast<uint32_t>(scale);
  const uint32_t code = bits >> kF32MantissaBits;
  if (code >= kNanScale || bits != ScaleBits(code)) return std::nullopt;
  return static_cast<std::byte>(code);
}

uint16_t NarrowToBf16(float finite) {
  const auto bits = std::bit_cast<uint32_t>(finite);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace mxq::checkpoint
