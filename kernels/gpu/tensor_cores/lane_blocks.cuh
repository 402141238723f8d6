// From StagedLines to one lane's Fragments.
#pragma once

#include <cstdint>
#include <type_traits>

#include "mxq/kernels/gpu/tensor_cores/staged_lines.cuh"

namespace mxq::gpu::tensor_cores {

// A lane's block of each of its team's lines in one step.
template <int kLines, Coding kCoding, typename Decoder>
class LaneBlocks {
  using Staged = StagedLines<kLines, kCoding>;
  static constexpr bool kRunDown = kCoding == Coding::kDown;

 public:
  static constexpr int kTeamLines = Staged::kTeamLines;
  static constexpr int kWords = Decoder::kWordsAtOnce;

  // Past `length`, where a layout has padding, scales are zero.
  MXQ_DEVICE LaneBlocks(StagedLines<kLines, kCoding>& staged, int step, int length,
                        Decoder& decoder)
      : staged_(staged), step_(step), decoder_(decoder) {
    const uint32_t byte =
        step * kStepCodes + static_cast<int>(InTeam()) * kBlockSize < length ? InTeam() : 4;
    const auto words = reinterpret_cast<const TeamScales&>(staged.scales(step, FirstLine()));
#pragma unroll
    for (int i = 0; i < kTeamLines; ++i) {
      scales_[i] = decoder.Prepare(__byte_perm(words.of[i], 0, 0x4440 | byte));
    }
  }

  // Calls `use(word, fragments)` for each word of the blocks in turn.
  template <typename Use>
  MXQ_DEVICE void ForEachWord(const Use& use) {
#pragma unroll(kWords == 1 ? 1 : kBlockWords)
    for (int first = 0; first < kBlockWords; first += kWords) {
      Run codes[kTeamLines];
      Read(first, codes);
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        Fragment fragments[kTeamLines];
#pragma unroll
        for (int i = 0; i < kTeamLines; ++i) {
          fragments[i] = decoder_.Decode(codes[i].word[word], scales_[i]);
        }
        use(first + word, fragments);
      }
    }
  }

 private:
  using Run = Words<kWords, uint8_t>;
  using TeamCodes = std::conditional_t<kTeamLines == 4, uint32_t,
                                       std::conditional_t<kTeamLines == 2, uint16_t, uint8_t>>;
  struct alignas(4 * kTeamLines) TeamScales {
    uint32_t of[kTeamLines];
  };

  static MXQ_DEVICE uint32_t FirstLine() { return Team() * kTeamLines % kLines; }

  MXQ_DEVICE void Read(int first_word, Run (&codes)[kTeamLines]) const {
    const uint32_t block_start = InTeam() * kBlockSize;
    if constexpr (kRunDown) {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        uint32_t rows[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          rows[i] = At<TeamCodes>(block_start, 4 * (first_word + word) + i, FirstLine());
#pragma unroll
        for (int i = 0; i < kTeamLines; ++i) codes[i].word[word] = ByteOfEach(rows, i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kTeamLines; ++i)
        codes[i] = At<Run>(FirstLine(), i, block_start + 4 * first_word);
    }
  }

  template <typename T>
  MXQ_DEVICE T At(uint32_t row, uint32_t down, uint32_t col) const {
    const Chunk& chunk = staged_.chunk(step_, row, down, col / sizeof(Chunk));
    return reinterpret_cast<const T*>(&chunk)[col % sizeof(Chunk) / sizeof(T)];
  }

  // A column of a transposition, whose first half two columns share.
  static MXQ_DEVICE uint32_t ByteOfEach(const uint32_t (&rows)[4], int byte) {
    const uint32_t interleave = byte < 2 ? 0x5140 : 0x7362;
    return __byte_perm(__byte_perm(rows[0], rows[1], interleave),
                       __byte_perm(rows[2], rows[3], interleave), byte % 2 == 0 ? 0x5410 : 0x7632);
  }

  Staged& staged_;
  const int step_;
  Decoder& decoder_;
  uint32_t scales_[kTeamLines];
};

}  // namespace mxq::gpu::tensor_cores
