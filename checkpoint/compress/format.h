// What a compressed file holds, and where. docs/compression.md defines the format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/encodings.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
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

  int64_t bytes() const;

  std::vector<Run> runs;  // One, but for version 1's data and scales.
  bool packed = false;    // Whether they hold a zstd frame of the payload, or the payload.
  std::string checksum;   // Of what they hold.
};

struct CompressedTensor {
  const ChunkCodec& codec() const { return CodecOf(encoding); }

  StoredTensor original;  // With its place in the original file.
  TensorEncoding encoding = TensorEncoding::kExact;
  std::vector<StoredChunk> chunks;
};

struct CompressedManifest {
  int64_t chunk_bytes = kChunkBytes;
  std::string header;  // The original's, byte for byte. Version 1 kept only its metadata.
  Metadata metadata;
  std::vector<CompressedTensor> tensors;
  std::string checksum;  // The manifest's, and through it the whole file's.
};

// Where one chunk stands in the original tensor, and how large its payload is.
struct ChunkLayout {
  ChunkLayout(const CompressedTensor& tensor, int64_t chunk_bytes, int64_t index);

  int64_t at;
  int64_t bytes;
  int64_t values;
  int64_t payload_bytes;
};

// A file is its lead, the chunks of its tensors in order, and its trailer. The trailer sets the
// manifest's checksum, and is an error if no reader would take so large a manifest.
std::string EncodeLead(const CompressedManifest& manifest);
absl::StatusOr<std::string> EncodeTrailer(CompressedManifest& manifest);

absl::StatusOr<bool> StartsAsCompressed(const File& file);

// Checks the manifest and the header against their checksums, and that every byte has a place.
absl::StatusOr<CompressedManifest> ReadManifest(const File& file);

// Of a file of version 1, which is a safetensors file.
absl::StatusOr<CompressedManifest> ReadManifest(Safetensors file);

}  // namespace mxq::checkpoint
