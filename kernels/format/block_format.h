// The table of block formats. Plans take every type, shape and size from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "mxq/kernels/format/types.h"

namespace mxq {

enum class Format : uint8_t { kMxfp8, kMxfp4, kNvfp4, kFp8Channel, kFp8Block };

// The columns of a block that is as long as any row.
inline constexpr int64_t kWholeRow = int64_t{1} << 62;

struct BlockFormat {
  constexpr bool is_fp4() const { return element_bits == 4; }
  constexpr bool has_float_scales() const { return scale == ScaleType::kF32; }
  // One for each group, which multiplies those of its blocks.
  constexpr bool has_tensor_scales() const { return scale == ScaleType::kE4M3; }
  constexpr bool Takes(ScaleRule rule) const { return (rules >> static_cast<int>(rule) & 1) != 0; }

  const char* name;
  BlockShape block;
  int element_bits;
  ScaleType scale;
  int scale_bits;
  ScaleRule usual_rule;
  uint32_t rules;  // A bit for each that it takes.
};

constexpr uint32_t RuleBits(std::initializer_list<ScaleRule> rules) {
  uint32_t bits = 0;
  for (const ScaleRule rule : rules) bits |= 1U << static_cast<int>(rule);
  return bits;
}

inline constexpr uint32_t kExponentRules =
    RuleBits({ScaleRule::kRceil, ScaleRule::kFloor, ScaleRule::kCeil, ScaleRule::kEven,
              ScaleRule::kCompressedTensors});

// In the order of Format.
// clang-format off
inline constexpr BlockFormat kBlockFormats[] = {
    {"MXFP8",       {1, kBlockSize}, 8, ScaleType::kE8M0, 8,  ScaleRule::kRceil,
     kExponentRules},
    {"MXFP4",       {1, kBlockSize}, 4, ScaleType::kE8M0, 8,  ScaleRule::kEven,
     kExponentRules | RuleBits({ScaleRule::kSearch})},
    {"NVFP4",       {1, 16},         4, ScaleType::kE4M3, 8,  ScaleRule::kNearest,
     RuleBits({ScaleRule::kNearest, ScaleRule::kSearch})},
    {"channel-FP8", {1, kWholeRow},  8, ScaleType::kF32,  32, ScaleRule::kRceil,
     RuleBits({ScaleRule::kRceil, ScaleRule::kCeil})},
    {"block-FP8",   {128, 128},      8, ScaleType::kF32,  32, ScaleRule::kRceil,
     RuleBits({ScaleRule::kRceil, ScaleRule::kCeil})},
};
// clang-format on

constexpr const BlockFormat& BlockFormatOf(Format format) {
  return kBlockFormats[static_cast<size_t>(format)];
}

}  // namespace mxq
