// What a compressed file holds, and where.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mxq/checkpoint/compress/encodings.h"
#include "mxq/checkpoint/safetensors/safetensors.h"
#include "mxq/checkpoint/safetensors/tensor.h"

namespace mxq::checkpoint {

// A tensor is checked and compressed in chunks of its original bytes.
inline constexpr int64_t kChunkBytes = 4 << 20;

struct StoredChunk {
  struct Run {
    int64_t at = 0;  // In the compressed file.
    int64_t bytes = 0;
  };

  const ChunkCodec& codec() const { return CodecOf(encoding); }
  int64_t bytes() const;

  ChunkEncoding encoding = ChunkEncoding::kExact;
  std::vector<Run> runs;      // One, but for version 1's data and scales.
  bool packed = false;        // Whether they hold a zstd frame of the payload, or the payload.
  std::string checksum;       // Of what they hold.
  std::string base_checksum;  // Of the values that it was taken from, if its encoding takes a base.
};

// The tensor of the same name in a base.
struct BaseTensor {
  Path path;
  // Gives what it decodes to, in the type of the tensor that it is the base of.
  std::function<absl::Status(Worker& worker, int64_t at, std::span<std::byte> into)> read;
};

struct CompressedTensor {
  int64_t stored_bytes() const;
  bool TakesBase() const;
  const char* RoundedTo() const;  // Null if no chunk has lost anything.

  StoredTensor original;  // With its place in the original file.
  std::vector<StoredChunk> chunks;
  std::optional<size_t> same_as;   // The earlier tensor that has this one's bytes, and its chunks.
  Path base_file;                  // Within the base, if that is a folder.
  std::optional<BaseTensor> base;  // Not stored: see bases.h.
};

struct CompressedManifest {
  // Of one of its own tensors: that which has the chunks.
  const CompressedTensor& HolderOf(const CompressedTensor& tensor) const {
    return tensors[tensor.same_as.value_or(&tensor - tensors.data())];
  }

  bool TakesBase() const { return std::ranges::any_of(tensors, &CompressedTensor::TakesBase); }

  int64_t chunk_bytes = kChunkBytes;
  // The original's, byte for byte. Version 1 kept only its metadata.
  std::optional<std::string> header;
  Metadata metadata;
  bool is_opaque = false;  // Its header is then empty, and its tensors are those of opaque.h.
  Path base_route;         // From the file's folder to its base, if a tensor takes one.
  std::vector<CompressedTensor> tensors;
  std::string checksum;  // The manifest's, and through it the whole file's.
};

// Where one chunk stands in the original tensor.
struct ChunkLayout {
  ChunkLayout(const StoredTensor& original, int64_t chunk_bytes, int64_t index);

  int64_t PayloadBytes(ChunkEncoding encoding) const {
    return CodecOf(encoding).payload_bytes(type, bytes);
  }

  StoredType type;
  int64_t at;
  int64_t bytes;
};

}  // namespace mxq::checkpoint
