// Makes what a file is to hold of one chunk, as small as its tensor's treatment allows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/exactness.h"
#include "mxq/checkpoint/compress/manifest.h"

namespace mxq::checkpoint {

// MXFP8 of a change is used only where its error is at most this share of the change.
inline constexpr double kMostUpdateError = 0.03;

// What is known of a moment beside its own values.
struct MomentPair {
  bool is_second = false;
  const StoredTensor* partner = nullptr;
  bool partner_is_rounded = false;
};

struct ChunkOrder {
  const CompressedTensor& tensor;
  ChunkLayout layout;
  std::optional<ChunkEncoding> rounding;
  MomentPair pair;  // If it is rounded to e8m3.
  bool zstd;
  bool may_be_text;
  int64_t cost_of_base;
};

struct EncodedChunk {
  StoredChunk stored;                // With no runs yet.
  std::span<const std::byte> bytes;  // In one of the worker's buffers.
  Statistics statistics;             // Of any rounding, against the yardstick that suits it.
  ValueSurvey survey;                // If it was to be rounded to MXFP8.
  std::string reason_to_keep;        // If it was to be rounded, and is not.
};

absl::StatusOr<EncodedChunk> EncodeChunk(Worker& worker, const ChunkOrder& order);

}  // namespace mxq::checkpoint
