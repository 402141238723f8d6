// One tile of the product. Both operands are decoded to bf16 on chip: `b`, which holds the weights,
// straight into the registers of the warp that multiplies it, and `a` into shared memory.
//
// There are two jobs, with a barrier before each step. A Feeder fetches, and decodes `a`, for the
// step after the one that a Multiplier is on.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/store_product.cuh"
#include "mxq/kernels/gpu/tensor_cores/fp4_blocks.cuh"
#include "mxq/kernels/gpu/tensor_cores/lane_blocks.cuh"
#include "mxq/kernels/gpu/tensor_cores/launchers.h"
#include "mxq/kernels/gpu/tensor_cores/line_copier.cuh"

namespace mxq::gpu::tensor_cores {

static_assert(kBLines == kTeams * kLaneLines && kLaneLines == kQuad);

template <int kALines, Coding kA, Coding kB>
struct SharedTile {
  static constexpr int kOctets = kALines / kOctet;
  static constexpr int kTeamLines = StagedLines<kALines, kA>::kTeamLines;
  // A wide tile's last product of a step runs on into the next, and so needs a third buffer.
  static constexpr bool kOverlapsSteps = kALines == kWide;
  static constexpr uint32_t kBuffers = kOverlapsSteps ? 3 : 2;

  StagedLines<kALines, kA> a;
  StagedLines<kBLines, kB> b;
  SharedOctet decoded[kBuffers][kBlockWords][kOctets];

  // A team reads consecutive lines of `a`, but writes each to an octet of its own.
  static MXQ_DEVICE int LineAt(int octet, int place) {
    return (octet / kTeamLines * kOctet + place) * kTeamLines + octet % kTeamLines;
  }
};

template <int kALines, Coding kA, Coding kB, typename Decoder>
class Feeder {
  using Shared = SharedTile<kALines, kA, kB>;

 public:
  MXQ_DEVICE Feeder(const TileLines& a, const TileLines& b, Shared& shared, const Decoder& decoder)
      : a_(a, shared.a), b_(b, shared.b), shared_(shared), a_lines_(a), decoder_(decoder) {}

  MXQ_DEVICE void Start() {
    if (!is_unquantized()) a_.Start(0);
  }

  MXQ_DEVICE void Prepare(int step) {
    b_.Start(step);
    if (!is_unquantized()) a_.Start(step + 1);
    const int first_octet = InCrew() / kWarpLanes * Shared::kTeamLines;
    if (kALines < kTeams && first_octet >= Shared::kOctets) return;
    is_unquantized() ? Copy(step, first_octet) : Decode(step, first_octet);
  }

  // Before each barrier.
  MXQ_DEVICE void Finish() const {
    AwaitCopies();
    PublishToTensorCores();
  }

  MXQ_DEVICE bool was_right() const { return decoder_.was_right(); }

 private:
  MXQ_DEVICE bool is_unquantized() const {
    return kA == Coding::kAlong && a_lines_.factor.scales == nullptr;
  }

  // Activations that are bf16 already need no staging: they are few, and so in the L2 cache.
  MXQ_DEVICE void Copy(uint32_t step, int first_octet) {
    using Run = Values<Dtype::kBf16>;
    constexpr int kRuns = kBlockSize / Run::kItems;
    const Factor& factor = a_lines_.factor;
    const int first = step * kStepCodes + InTeam() * kBlockSize;
#pragma unroll 1
    for (int i = 0; i < Shared::kTeamLines; ++i) {
      const int line = a_lines_.first + Team() * Shared::kTeamLines + i;
      const auto* from =
          reinterpret_cast<const uint16_t*>(factor.data + line * factor.row_stride) + first;
      const int count = line < factor.lines ? factor.depth - first : 0;
      Run runs[kRuns];
#pragma unroll
      for (int j = 0; j < kRuns; ++j)
        runs[j] = Run::Load<false>(from + j * Run::kItems, count - j * Run::kItems);
#pragma unroll
      for (int j = 0; j < kRuns; ++j) {
        const uint32_t* pairs = runs[j].word;
        WriteRun(step, 2 * j, first_octet + i, {{pairs[0], pairs[1]}}, {{pairs[2], pairs[3]}});
      }
    }
  }

  MXQ_DEVICE void Decode(uint32_t step, int first_octet) {
    Fragment earlier[Shared::kTeamLines];
    LaneBlocks(shared_.a, step, a_lines_.factor.depth, decoder_)
        .ForEachWord([&](int word, const auto& fragments) {
#pragma unroll
          for (int i = 0; i < Shared::kTeamLines; ++i) {
            if (!IsFp4(kB)) {
              Write(step, word, first_octet + i, fragments[i]);
            } else if (word % 2 == 1) {
              WriteRun(step, word - 1, first_octet + i, earlier[i], fragments[i]);
            }
            earlier[i] = fragments[i];
          }
        });
  }

  // Eight values, from an even word on.
  MXQ_DEVICE void WriteRun(uint32_t step, int word, int octet, Fragment first, Fragment second) {
    if (IsFp4(kB)) OrderAsFp4(first, second);
    Write(step, word, octet, first);
    Write(step, word + 1, octet, second);
  }

  MXQ_DEVICE void Write(uint32_t step, int word, int octet, const Fragment& fragment) {
    shared_.decoded[step % Shared::kBuffers][word][octet].Write(fragment);
  }

  LineCopier<kALines, kA> a_;
  LineCopier<kBLines, kB> b_;
  Shared& shared_;
  const TileLines& a_lines_;
  Decoder decoder_;
};

template <int kALines, Coding kA, Coding kB>
class Multiplier {
  using Shared = SharedTile<kALines, kA, kB>;

 public:
  template <typename Decoder>
  MXQ_DEVICE void Add(Shared& shared, uint32_t step, int length, Decoder& decoder) {
    const auto& decoded = shared.decoded[step % Shared::kBuffers];
    const auto add = [&](int word, const auto& fragments) {
      sums_.Add(fragments, decoded[word]);
      // A loop that is not unrolled has one set of registers for its fragments.
      if (Decoder::kWordsAtOnce == 1) sums_.Await();
    };
    if constexpr (IsFp4(kB)) {
      Fp4Blocks(shared.b, step, length, decoder).ForEachWord(add);
    } else {
      LaneBlocks(shared.b, step, length, decoder).ForEachWord(add);
    }
    if (!Shared::kOverlapsSteps) sums_.Await();
  }

  MXQ_DEVICE void Finish() { sums_.Await(); }

  MXQ_DEVICE void Store(const Product& product, const ProductBand& band, int first_a_line,
                        int first_b_line) const {
    const float factor = IsFp4(kB) ? band.factor() : 1;
#pragma unroll
    for (int i = 0; i < 2 * Shared::kOctets; ++i) {
      FloatsOf<kQuad> quad;
#pragma unroll
      for (int line = 0; line < kQuad; ++line)
        quad.at[line] =
            sums_.at(line, i / 2, i % 2) * (kB == Coding::kNvfp4 ? 1 << kNvfp4Shortfall : 1);
      StoreQuad(product, band, first_a_line + Shared::LineAt(i / 2, InTeam() * 2 + i % 2),
                first_b_line + Team() * kLaneLines, factor, quad);
    }
  }

 private:
  Sums<Shared::kOctets> sums_;
};

}  // namespace mxq::gpu::tensor_cores
