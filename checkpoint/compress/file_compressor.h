// Compresses one safetensors file.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/exactness.h"
#include "mxq/checkpoint/compress/format.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

// Gives the reason why a tensor stays exact, which may be "". With none, it is rounded.
using ExactnessRule = std::function<std::optional<std::string>(const Outcome& tensor)>;

// That a tensor is unsafe in MXFP8 may show only in its values. This is rare, so instead of reading
// every file twice it makes an attempt, and another if Reconsider asks for one.
class FileCompressor {
 public:
  // `name` is the file's path within its folder, or empty. Of the source's own file, it reads the
  // header.
  FileCompressor(const Safetensors& source, const Path& name, bool zstd,
                 const ExactnessRule& reason_to_keep);
  ~FileCompressor();

  // Creates the file `path`.
  FileJob Attempt(const Path& path);

  // After an attempt: whether it found tensors to keep exact, so that its file must not be used.
  bool Reconsider();

  // Before an attempt, of one of the tasks.
  void KeepExact(size_t tensor, const std::string& reason);

  std::span<const Task> tasks() const { return tasks_; }

  // Of the manifest, and through it of the whole file.
  const std::string& checksum() const { return manifest_.checksum; }

 private:
  class Appender;

  // What the file is to hold of a chunk.
  struct Encoded {
    std::span<const std::byte> bytes;
    Statistics statistics;
  };

  absl::Status Open(const Path& path);
  absl::Status Close();
  Steps Cut(size_t tensor);
  absl::StatusOr<Statistics> Store(Worker& worker, size_t tensor, int64_t chunk, int64_t turn);
  absl::StatusOr<Encoded> Encode(Worker& worker, size_t tensor, const ChunkLayout& layout);

  const SharedFile source_;
  const int64_t header_bytes_;
  const bool zstd_;

  // These three have one entry for each tensor.
  CompressedManifest manifest_;
  std::vector<Task> tasks_;
  std::vector<ValueSurvey> surveys_;
  std::mutex surveys_mutex_;

  SharedFile file_;
  std::unique_ptr<Appender> appender_;
};

}  // namespace mxq::checkpoint
