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
    if (step % kScaleSteps != 0) return;
#pragma unroll
    for (int word = 0; word < ScalesOf(kCoding); ++word)
      CopyScales(step + InCrew() % kScaleSteps, word);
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

  MXQ_DEVICE void CopyScales(uint32_t step, int in_step) const {
    constexpr int kBlock = kBlockSize / ScalesOf(kCoding);
    const Factor& factor = lines_.factor;
    const uint32_t first_block = (step * ScalesOf(kCoding) + in_step) * kTeamLanes;
    const uint8_t* of_step = factor.scales + factor.grid.BlockOffset(first_block);
    const uint32_t block_stride = factor.grid.BlockOffset(1);
#pragma unroll 1
    for (uint32_t i = InCrew() / kScaleSteps; i < kLines; i += kCrew / kScaleSteps) {
      const int line = lines_.first + i;
      const int codes_left = line < factor.lines ? factor.depth - first_block * kBlock : 0;
      const uint8_t* from = of_step + factor.grid.LineOffset(line);
      uint32_t& to = staged_.scales(step, i, in_step);
      if (lines_.aligned.scales) {
        StartCopyOrZero(&to, from, codes_left > 0);
        continue;
      }
      uint32_t word = 0;
#pragma unroll
      for (int block = 0; block < kTeamLanes; ++block) {
        word |= (block * kBlock < codes_left ? from[block * block_stride] : 0U) << 8 * block;
      }
      to = word;
    }
  }

  const TileLines& lines_;
  Staged& staged_;
  const uint8_t* codes_;
  int rows_left_;
  int cols_left_;
};

}  // namespace mxq::gpu::tensor_cores
