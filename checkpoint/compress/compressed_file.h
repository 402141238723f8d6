// Reads a compressed file, of any version.
#pragma once

#include <cstdint>
#include <limits>
#include <variant>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/format.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {

struct ByteRange {
  int64_t start = 0;
  int64_t stop = std::numeric_limits<int64_t>::max();
};

// A tensor that takes a base can be read only once Bases has attached that.
struct CompressedFile {
  // The work of restoring a tensor, with no steps yet. Its stored bytes are the input.
  Task Describe(const CompressedTensor& tensor, const Path& name) const;

  // Each step checks one of the chunks that `range` meets, and restores its share of the range.
  // This object must outlive them.
  Steps Restore(const CompressedTensor& tensor, const Consumer& consume,
                ByteRange range = {}) const;

  // The same at once, for a range within the tensor.
  absl::Status Read(Worker& worker, const CompressedTensor& tensor, int64_t at,
                    std::span<std::byte> into) const;

  SharedFile file;
  CompressedManifest manifest;
};

// Whichever of the two the file is, by its contents.
absl::StatusOr<std::variant<Safetensors, CompressedFile>> OpenTensorFile(const Path& path);

}  // namespace mxq::checkpoint
