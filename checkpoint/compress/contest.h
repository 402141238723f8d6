// Finds the smallest of several encodings of one chunk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/encodings.h"

namespace mxq::checkpoint {

// Packing stops once an entrant is larger than the winner so far, so enter the likeliest first.
// It uses the worker's buffers kPayload, kFrame, kRivalFrame and kScratch.
class Contest {
 public:
  struct Entrant {
    ChunkEncoding encoding;
    ChunkBytes chunk;
    Statistics statistics;
  };

  struct Winner {
    ChunkEncoding encoding;
    std::span<const std::byte> bytes;
    bool packed;
  };

  // `chunk` has no payload. An encoding that takes the base counts as `cost_of_base` larger.
  Contest(Worker& worker, const ChunkBytes& chunk, bool zstd, int64_t cost_of_base = 0)
      : worker_(worker), chunk_(chunk), zstd_(zstd), cost_of_base_(cost_of_base) {}

  // Its payload lasts until the next is made.
  absl::StatusOr<Entrant> Encode(ChunkEncoding encoding);

  // Of two that are equal, the later wins.
  absl::Status Enter(const Entrant& entrant);
  absl::Status Enter(ChunkEncoding encoding);

  // Once one has entered.
  const Winner& winner() const { return winner_; }

 private:
  int64_t CostOf(ChunkEncoding encoding) const {
    return CodecOf(encoding).takes_base ? cost_of_base_ : 0;
  }
  // The most bytes with which it would win.
  int64_t MostFor(ChunkEncoding encoding) const { return score_ - CostOf(encoding); }
  void Crown(const Winner& winner);

  Worker& worker_;
  const ChunkBytes chunk_;
  const bool zstd_;
  const int64_t cost_of_base_;
  Winner winner_ = {};
  int64_t score_ = INT64_MAX;
  Worker::Buffer room_ = Worker::Buffer::kFrame;  // The one that does not hold the winner.
};

}  // namespace mxq::checkpoint
