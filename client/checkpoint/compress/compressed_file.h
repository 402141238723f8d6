// Reads a compressed file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/compress/format.h"
#include "mxq/client/checkpoint/transfer.h"

namespace mxq::checkpoint {

struct CompressedFile {
  struct Tensor {
    CompressedTensor entry;
    std::vector<StoredTensor> parts;
    bool zstd = false;
    int64_t chunk_bytes = 0;

    // What is reported of it before it is read: its stored bytes are the input.
    Outcome Describe(const Path& file) const;

    // Each step checks a chunk's checksum, and then restores it. The tensor must outlive them.
    Steps Restore(const Consumer& consume) const;
  };

  // Checks the manifest, and that the file holds just what it describes.
  static absl::StatusOr<CompressedFile> Open(Safetensors file);

  Metadata metadata;     // The original's.
  std::string checksum;  // The manifest's.
  std::vector<Tensor> tensors;
};

}  // namespace mxq::checkpoint
