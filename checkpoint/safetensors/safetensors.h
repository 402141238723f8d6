// The safetensors format: a 64-bit header length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

inline constexpr int64_t kHeaderLengthBytes = sizeof(uint64_t);
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr char kMetadataKey[] = "__metadata__";

using Metadata = std::map<std::string, std::string>;

// Names the framework, unless one is named. Some loaders refuse metadata that does not.
inline void MarkForPyTorch(Metadata& metadata) { metadata.try_emplace("format", "pt"); }

// Only the header is in memory.
struct Safetensors {
  SharedFile file;
  Metadata metadata;
  TensorMap tensors;
  int64_t data_start = 0;
};

// Checks that the tensors cover the data exactly. An error names the file, and the tensor or the
// likely cause.
absl::StatusOr<Safetensors> OpenSafetensors(const Path& path);
absl::StatusOr<Safetensors> OpenSafetensors(SharedFile file);

// Of all that comes before a file's data. The result has no file.
absl::StatusOr<Safetensors> DecodeHeader(std::string_view header);

// Gives each tensor its size and its offset from the start of the data, and returns the data's
// size. Two tensors of one name are an error.
absl::StatusOr<int64_t> LayOut(std::span<StoredTensor* const> tensors);

// All that comes before the data, for tensors as LayOut left them.
absl::StatusOr<std::string> EncodeHeader(std::span<StoredTensor* const> tensors,
                                         const Metadata& metadata);

// Lays out a new file, writes its header, and points `tensors` into it. The caller writes them, in
// any order and from any threads, and then syncs the file.
absl::StatusOr<SharedFile> CreateSafetensors(const Path& path,
                                             std::span<StoredTensor* const> tensors,
                                             const Metadata& metadata);

// The same for a header that is given, and tensors that are where it puts them.
absl::StatusOr<SharedFile> RecreateSafetensors(const Path& path,
                                               std::span<StoredTensor* const> tensors,
                                               std::string_view header);

}  // namespace mxq::checkpoint
