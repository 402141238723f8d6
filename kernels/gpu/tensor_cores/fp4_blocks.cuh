// From StagedLines of FP4 to one lane's Fragments. An element times its block's scale is exact in
// bf16, and any tensor scale waits for the sums.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/format/float_scale.h"
#include "mxq/kernels/gpu/tensor_cores/decoders.cuh"
#include "mxq/kernels/gpu/tensor_cores/staged_lines.cuh"

namespace mxq::gpu::tensor_cores {

// Codes that are four apart are decoded together. This puts eight values of `a` in that order.
MXQ_DEVICE void OrderAsFp4(Fragment& first, Fragment& second) {
  const Fragment low = first;
  const Fragment high = second;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    (i == 0 ? first : second) = {{PickBytes<0, 1, 4, 5>(low.pairs[i], high.pairs[i]),
                                  PickBytes<2, 3, 6, 7>(low.pairs[i], high.pairs[i])}};
  }
}

// NVFP4's terms are summed so many binades too small, so that one factor both scales and unbiases.
inline constexpr int kNvfp4Shortfall = 9;

// As LaneBlocks: a lane's 32 values of each of its team's lines in one step.
template <int kLines, Coding kCoding, typename Decoder>
class Fp4Blocks {
  using Staged = StagedLines<kLines, kCoding>;
  static constexpr int kTeamLines = Staged::kTeamLines;
  static constexpr int kScales = ScalesOf(kCoding);

 public:
  MXQ_DEVICE Fp4Blocks(StagedLines<kLines, kCoding>& staged, int step, int length,
                       Decoder& decoder) {
    const uint32_t first_line = Team() * kTeamLines;
    const uint32_t first_block = InTeam() * kScales;
#pragma unroll
    for (int line = 0; line < kTeamLines; ++line) {
      codes_[line] = staged.chunk(step, first_line, line, InTeam());
      const uint32_t bytes = staged.scales(step, first_line + line, first_block / kTeamLanes);
#pragma unroll
      for (int i = 0; i < kScales; ++i) {
        const int depth = step * kStepCodes + (first_block + i) * (kBlockSize / kScales);
        const uint32_t byte = depth < length ? (first_block + i) % kTeamLanes : 4;
        factors_[line][i] = FactorPair(__byte_perm(bytes, 0, 0x4440 | byte), decoder);
      }
    }
  }

  template <typename Use>
  MXQ_DEVICE void ForEachWord(const Use& use) const {
#pragma unroll
    for (int word = 0; word < kBlockWords; ++word) {
      Fragment fragments[kTeamLines];
#pragma unroll
      for (int line = 0; line < kTeamLines; ++line) {
        const uint32_t codes = codes_[line].word[word / 2] >> word % 2 * 8;
        const uint32_t factor = factors_[line][word * kScales / kBlockWords];
        fragments[line] = {{Decode<0>(codes, factor), Decode<4>(codes, factor)}};
      }
      use(word, fragments);
    }
  }

 private:
  static constexpr uint32_t kEachHalf = 0x00010001;

  static constexpr bool kIsQuick = std::is_same_v<Decoder, QuickDecoder>;
  static constexpr bool kUnbiasesApart = kCoding == Coding::kMxfp4 && !kIsQuick;

  static MXQ_DEVICE uint32_t TimesPowerOfTwo(uint32_t pair, int exponent) {
    return MultiplyBf16Pairs(pair, ((kF32Bias + exponent) << 7) * kEachHalf);
  }

  static MXQ_DEVICE uint32_t FactorPair(uint32_t scale, Decoder& decoder) {
    if constexpr (!kIsQuick) {
      const float factor = kUnbiasesApart ? __uint_as_float(ScaleBits(scale))
                                          : DecodeE4M3(scale) * (0x1p126F / (1 << kNvfp4Shortfall));
      return PickBytes<2, 3, 2, 3>(__float_as_uint(factor), 0);
    } else if constexpr (kCoding == Coding::kMxfp4) {
      return decoder.Prepare(scale);
    } else {
      decoder.Note(scale);
      return TimesPowerOfTwo(TimesPowerOfTwo(scale * (kEachHalf << 4), 120), 126 - kNvfp4Shortfall);
    }
  }

  // The product moves a code's magnitude and its sign to where a bf16 has them, as its value times
  // 2^-126.
  template <int kBit>
  static MXQ_DEVICE uint32_t Decode(uint32_t codes, uint32_t factor) {
    const uint32_t pair =
        (codes & (0xF << kBit) * kEachHalf) * (0x1040 >> kBit) & 0x81C0 * kEachHalf;
    return MultiplyBf16Pairs(kUnbiasesApart ? TimesPowerOfTwo(pair, 126) : pair, factor);
  }

  Chunk codes_[kTeamLines];
  uint32_t factors_[kTeamLines][kScales];
};

}  // namespace mxq::gpu::tensor_cores
