// Compresses one safetensors file.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/compress/format.h"
#include "mxq/client/checkpoint/patterns.h"
#include "mxq/client/checkpoint/runner.h"

namespace mxq::checkpoint {

// That a tensor is unsafe in MXFP8 may show only in its values. This is rare, so instead of reading
// every file twice it makes an attempt, and another if Reconsider asks for one.
class FileCompressor {
 public:
  // `name` is the file's path within its folder, or empty.
  FileCompressor(const Safetensors& source, const Path& name, bool zstd, Patterns& keep);
  ~FileCompressor();

  // Creates the file `path`.
  Job Attempt(const Path& path);

  // After an attempt: whether it found tensors to keep exact, so that its file must not be used.
  bool Reconsider();

  std::span<const Task> tasks() const { return tasks_; }

  // Of the manifest, and through it of the whole file.
  const std::string& checksum() const { return checksum_; }

 private:
  class Appender;

  absl::Status Open(const Path& path);
  absl::Status Close();
  absl::StatusOr<std::string> LayOutFile(const Metadata& metadata);
  Steps Cut(size_t tensor);
  absl::StatusOr<Statistics> Store(Worker& worker, size_t tensor, int64_t chunk, int64_t turn);
  absl::StatusOr<std::span<const std::byte>> Encode(Worker& worker, size_t tensor,
                                                    const ChunkLayout& layout,
                                                    Statistics& statistics);

  std::shared_ptr<const File> source_file_;

  // These four have one entry for each tensor.
  std::vector<StoredTensor> sources_;
  std::vector<Task> tasks_;
  std::vector<std::atomic<bool>> has_negative_;
  CompressedManifest manifest_;

  std::shared_ptr<const File> file_;
  int64_t header_bytes_ = 0;
  std::unique_ptr<Appender> appender_;
  std::string checksum_;
};

}  // namespace mxq::checkpoint
