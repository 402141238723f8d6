// A tile's lines of one operand in shared memory, still encoded.
//
// A sum does not care in which order its terms come, as long as both operands agree. So a step is
// four blocks of each line, and in the team of four lanes that shares a line, each takes one whole
// block with its one scale, and gives it to the tensor cores a word at a time.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tensor_cores/instructions.cuh"

namespace mxq::gpu::tensor_cores {

// The threads that work through a tile together. A thread block is one crew or two.
inline constexpr int kCrew = 256;
inline constexpr int kTeamLanes = 4;
inline constexpr int kTeams = kCrew / kTeamLanes;
inline constexpr int kBlockWords = kBlockSize / 4;
inline constexpr int kStepCodes = kTeamLanes * kBlockSize;

// Scales are fetched for this many steps at once, or most of each memory sector would be wasted.
inline constexpr int kScaleSteps = 4;

MXQ_DEVICE uint32_t InCrew() { return threadIdx.x % kCrew; }
MXQ_DEVICE uint32_t InTeam() { return threadIdx.x % kTeamLanes; }
MXQ_DEVICE uint32_t Team() { return InCrew() / kTeamLanes; }

// How an operand's lines are stored.
enum class Coding : uint8_t { kAlong, kDown, kMxfp4, kNvfp4 };  // The first two are MXFP8.

MXQ_HOST_DEVICE constexpr bool IsFp4(Coding coding) { return coding >= Coding::kMxfp4; }
MXQ_HOST_DEVICE constexpr int CodesPerByte(Coding coding) { return IsFp4(coding) ? 2 : 1; }

// For each 32 values, and so also the words of them in a step.
MXQ_HOST_DEVICE constexpr int ScalesOf(Coding coding) { return coding == Coding::kNvfp4 ? 2 : 1; }

// Room for what is being read and what is being fetched. Codes lie as they do in the operand, and
// are zero past its edges.
template <int kLines, Coding kCoding>
class StagedLines {
  static constexpr bool kRunDown = kCoding == Coding::kDown;

 public:
  static constexpr int kStepBytes = kStepCodes / CodesPerByte(kCoding);
  // Each team takes this many consecutive lines. If there are too few, teams repeat.
  static constexpr int kTeamLines = CeilDiv(kLines, kTeams);
  static constexpr int kRows = kRunDown ? kStepCodes : kLines;
  static constexpr int kRowChunks = (kRunDown ? kLines : kStepBytes) / sizeof(Chunk);

  // Of row `row + down`, a sum without carries. `down` is apart because it is mostly known when
  // compiling, and then costs no arithmetic.
  MXQ_DEVICE Chunk& chunk(uint32_t step, uint32_t row, uint32_t down, uint32_t index) {
    // Chunks are shuffled, so that lanes that read at once meet in no bank.
    const uint32_t shuffle =
        kRunDown ? (row / kBlockSize + down / kBlockSize) * 2 % kRowChunks : row / kTeamLines % 2;
    return (&chunks_[step % 2][row][index ^ shuffle])[down * kRowChunks];
  }

  // A byte for each block.
  MXQ_DEVICE uint32_t& scales(uint32_t step, uint32_t line, uint32_t word = 0) {
    return scales_[word][step % (2 * kScaleSteps)][line];
  }

 private:
  alignas(128) Chunk chunks_[2][kRows][kRowChunks];
  uint32_t scales_[ScalesOf(kCoding)][2 * kScaleSteps][kLines + kWarpLanes / kScaleSteps];
};

}  // namespace mxq::gpu::tensor_cores
