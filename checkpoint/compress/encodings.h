// The table of the ways in which a chunk of a tensor becomes its payload, which zstd may then pack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

// A reader refuses one that it does not know, so the format can gain more without a new version.
enum class TensorEncoding : uint8_t { kExact, kRotated, kMxfp8 };

// One chunk in both of its forms. Encoding fills the second, and decoding the first.
struct ChunkBytes {
  StoredType type;
  std::span<std::byte> values;
  std::span<std::byte> payload;
};

struct ChunkCodec {
  // What it rounds values to. If null it only reorders bytes for zstd, and is skipped without that.
  const BlockFormat* rounds_to;
  bool (*suits)(StoredType type);
  int64_t (*payload_bytes)(StoredType type, int64_t bytes);
  absl::StatusOr<Statistics> (*encode)(Client& client, const ChunkBytes& chunk);
  absl::StatusOr<Statistics> (*decode)(Client& client, const ChunkBytes& chunk);
};

const ChunkCodec& CodecOf(TensorEncoding encoding);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::TensorEncoding, "encoding", "exact", "rotated", "mxfp8");
