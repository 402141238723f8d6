// The safetensors format: a 64-bit header length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file.h"
#include "mxq/client/checkpoint/tensor.h"

namespace mxq::checkpoint {

inline constexpr int64_t kHeaderLengthBytes = sizeof(uint64_t);
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr char kMetadataKey[] = "__metadata__";

using Metadata = std::map<std::string, std::string>;

// Names the framework, unless one is named. Some loaders refuse metadata that does not.
inline void MarkForPyTorch(Metadata& metadata) { metadata.try_emplace("format", "pt"); }

// Only the header is in memory.
struct Safetensors {
  std::shared_ptr<const File> file;
  Metadata metadata;
  TensorMap tensors;
};

// Checks that the tensors cover the data exactly. An error names the file, and the tensor or the
// likely cause.
absl::StatusOr<Safetensors> OpenSafetensors(const Path& path);

// Lays out a new file and writes its header. The caller writes the tensors, in any order and from
// any threads, and then syncs the file. Two tensors of one name are an error.
absl::StatusOr<Safetensors> CreateSafetensors(const Path& path, std::vector<TensorHeader> tensors,
                                              Metadata metadata);

}  // namespace mxq::checkpoint
