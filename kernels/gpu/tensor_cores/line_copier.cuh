// From an operand in memory to StagedLines.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/product.h"
#include "mxq/kernels/gpu/tensor_cores/staged_lines.cuh"

namespace mxq::gpu::tensor_cores {

// What may be copied by the hardware, without passing through registers.
struct Alignment {
  bool rows;    // Each starts at a multiple of a Chunk.
  bool scales;  // Each four of a line are an aligned word.
};

// The lines of one operand in one tile.
struct TileLines {
  Factor factor;
  int first;
  Alignment aligned;
};

template <int kLines, Coding kCoding>
class LineCopier {
  using Staged = StagedLines<kLines, kCoding>;
  static constexpr bool kRunDown = kCoding == Coding::kDown;

 public:
  MXQ_DEVICE LineCopier(const TileLines& lines, Staged& staged) : lines_(lines), staged_(staged) {
    const Factor& factor = lines.factor;
    const int row = (kRunDown ? 0 : lines.first) + Row();
    const int col = (kRunDown ? lines.first : 0) + ChunkInRow() * sizeof(Chunk);
    codes_ = factor.data + row * factor.row_stride + col;
    rows_left_ = (kRunDown ? factor.depth : factor.lines) - row;
    cols_left_ = (kRunDown ? factor.lines : CeilDiv(factor.depth, CodesPerByte(kCoding))) - col;
  }

  // For each step in turn, by a whole crew. It is there after AwaitCopies and a barrier.
  MXQ_DEVICE void Start(int step) {
    CopyCodes(step);
    codes_ += Staged::kStepBytes * (kRunDown ? lines_.factor.row_stride : 1);
    (kRunDown ? rows_left_ : cols_left_) -= Staged::kStepBytes;
    if (step % kScaleSteps == 0) CopyScales(step + InCrew() % kScaleSteps);
  }

 private:
  // A thread copies one Chunk of every few rows.
  static constexpr int kRowsAtOnce = kCrew / Staged::kRowChunks;
  static MXQ_DEVICE uint32_t Row() { return InCrew() / Staged::kRowChunks; }
  static MXQ_DEVICE uint32_t ChunkInRow() { return InCrew() % Staged::kRowChunks; }

  MXQ_DEVICE void CopyCodes(int step) const {
    const int rows = cols_left_ > 0 ? rows_left_ : 0;
    const uint32_t stride = lines_.factor.row_stride;
    const auto place = [&](int down) { return &staged_.chunk(step, Row(), down, ChunkInRow()); };
    if (lines_.aligned.rows) {
#pragma unroll
      for (int down = 0; down < Staged::kRows; down += kRowsAtOnce) {
        StartCopyOrZero(place(down), codes_ + uint64_t{stride} * down, down < rows);
      }
    } else {
#pragma unroll 1
      for (int down = 0; down < Staged::kRows; down += kRowsAtOnce) {
        *place(down) =
            Chunk::Load<false>(codes_ + uint64_t{stride} * down, down < rows ? cols_left_ : 0);
      }
    }
  }

  // A tile starts at a multiple of its lines, so the offsets of its lines add up in any layout.
  MXQ_DEVICE void CopyScales(uint32_t step) const {
    constexpr int kWords = ScalesOf(kCoding);
    constexpr int kBlock = kBlockSize / kWords;
    constexpr int kLinesAtOnce = kCrew / kScaleSteps;
    const uint32_t own = InCrew() / kScaleSteps;
    if (own >= kLines) return;
    const Factor& factor = lines_.factor;
    const ScaleGrid grid = factor.grid;
    const uint8_t* first =
        factor.scales + grid.Offset(lines_.first + own, step * kWords * kTeamLanes);
    const int lines = factor.lines - lines_.first - own;
    const int codes = factor.depth - step * kStepCodes;
    const auto copy = [&](int i, const auto& copy_word) {
      const int down = i / kWords * kLinesAtOnce;
      const int block = i % kWords * kTeamLanes;
      copy_word(staged_.scales(step, own + down, i % kWords), first + grid.Offset(down, block),
                down < lines ? codes - block * kBlock : 0);
    };
    constexpr int kCopies = CeilDiv(kLines, kLinesAtOnce) * kWords;
    if (lines_.aligned.scales) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i)
        copy(i, [](uint32_t& to, const uint8_t* from, int left) {
          StartCopyOrZero(&to, from, left > 0);
        });
      return;
    }
    const uint32_t block_stride = grid.BlockOffset(1);
#pragma unroll 1
    for (int i = 0; i < kCopies; ++i) {
      copy(i, [&](uint32_t& to, const uint8_t* from, int left) {
        to = Words<1, uint8_t>::Gather(CeilDiv(left, kBlock), [&](int block) {
               return from + block * block_stride;
             }).word[0];
      });
    }
  }

  const TileLines& lines_;
  Staged& staged_;
  const uint8_t* codes_;
  int rows_left_;
  int cols_left_;
};

}  // namespace mxq::gpu::tensor_cores
