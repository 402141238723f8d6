// Reads a compressed file, of any version.
#pragma once

#include <variant>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/format.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {

struct CompressedFile {
  // What is reported of a tensor before it is read: its stored bytes are the input.
  static Outcome Describe(const CompressedTensor& tensor, const Path& name);

  // Each step checks a chunk's checksum, and then restores it. This object must outlive them.
  Steps Restore(const CompressedTensor& tensor, const Consumer& consume) const;

  SharedFile file;
  CompressedManifest manifest;
};

// Whichever of the two the file is, by its contents.
absl::StatusOr<std::variant<Safetensors, CompressedFile>> OpenTensorFile(const Path& path);

}  // namespace mxq::checkpoint
