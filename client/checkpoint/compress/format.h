// The manifest of a compressed file. docs/compression.md defines the format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file_kind.h"
#include "mxq/client/checkpoint/safetensors.h"
#include "mxq/client/checkpoint/tensor.h"

namespace mxq::checkpoint {

// Raise this when a reader of the last version would misread a file.
inline constexpr int kCompressedVersion = 1;

// A tensor is checked and compressed in chunks of its original bytes.
inline constexpr int64_t kChunkBytes = 4 << 20;

struct StoredChunk {
  std::string checksum;     // Of what is stored.
  int64_t frame_bytes = 0;  // With zstd.
};

struct CompressedTensor {
  TensorHeader original;
  int64_t bytes = 0;  // Likewise.
  bool lossy = false;
  std::vector<StoredChunk> chunks;
};

struct CompressedManifest {
  bool zstd = false;
  int64_t chunk_bytes = kChunkBytes;
  Metadata metadata;  // The original's.
  std::vector<CompressedTensor> tensors;
};

// The metadata of the compressed file, and back. Decoding checks the manifest's checksum.
Metadata EncodeCompressed(const CompressedManifest& manifest);
absl::StatusOr<CompressedManifest> DecodeCompressed(const Metadata& metadata);

// The tensors that hold `tensor`: its frames, or one for each stream of its chunks.
std::vector<TensorHeader> StoredPartsOf(const CompressedTensor& tensor, bool zstd);

// Where one chunk stands. Its payload is its streams, one after the other: MXFP8 data and then
// scales, or the exact bytes.
struct ChunkLayout {
  struct Stream {
    int64_t at;  // In the stream's own tensor, without zstd.
    int64_t bytes;
  };

  ChunkLayout(const CompressedTensor& tensor, int64_t chunk_bytes, int64_t index);

  int64_t payload_bytes() const;

  int64_t at;  // In the original.
  int64_t bytes;
  std::vector<Stream> streams;
};

}  // namespace mxq::checkpoint
