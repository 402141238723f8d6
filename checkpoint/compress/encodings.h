// The table of the ways in which a chunk of a tensor becomes its payload, which zstd may then pack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// A reader refuses one that it does not know, so the format can gain more without a new version.
enum class ChunkEncoding : uint8_t {
  kExact,
  kRotated,
  kText,
  kDifference,
  kMxfp8,
  kE8M3,
  kMxfp8Change
};

// One chunk in both of its forms. Encoding fills the payload, and decoding the values.
struct ChunkBytes {
  StoredType type;
  std::span<std::byte> values;  // If decoding takes a base, they start as that.
  std::span<std::byte> payload;
  std::span<const std::byte> base;  // For encoding.
};

struct ChunkCodec {
  // It only prepares bytes for zstd, and is skipped where that gains nothing.
  bool is_reordering() const { return rounds_to == nullptr && !takes_base; }

  const char* rounds_to;  // Null if it loses nothing.
  bool takes_base;
  bool (*suits)(StoredType type);
  int64_t (*payload_bytes)(StoredType type, int64_t bytes);
  // These use the worker's buffer kScratch. The statistics are those of any quantizing.
  absl::StatusOr<Statistics> (*encode)(Worker& worker, const ChunkBytes& chunk);
  absl::StatusOr<Statistics> (*decode)(Worker& worker, const ChunkBytes& chunk);
};

const ChunkCodec& CodecOf(ChunkEncoding encoding);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::ChunkEncoding, "encoding", "exact", "rotated", "text", "difference",
               "mxfp8", "e8m3", "mxfp8-change");
