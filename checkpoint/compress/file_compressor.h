// Compresses one file.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/appender.h"
#include "mxq/checkpoint/compress/base_chooser.h"
#include "mxq/checkpoint/compress/chunk_encoder.h"
#include "mxq/checkpoint/compress/treatment.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

// How all files are compressed.
struct Method {
  bool zstd = true;
  Preset preset = Preset::kExact;
  std::optional<Path> base;
  int64_t most_bytes = INT64_MAX;  // A file that passes this is OUT_OF_RANGE, as soon as it does.
};

// That a tensor is unsafe in MXFP8 may show only in its values. This is rare, so instead of reading
// every file twice it makes an attempt, and another if that does not stand.
class FileCompressor {
 public:
  using WishOf = std::function<Wish(const Outcome& tensor)>;

  // `name` is the file's path within its folder, or empty. Of the source's own file, it reads the
  // header.
  FileCompressor(const Safetensors& source, const Path& name, const Method& method);

  // Call these first, in this order. The first is optional, and is as BaseChooser::Choose.
  absl::Status ChooseBases(BaseChooser& chooser, const Path& name, const Path& destination) {
    return chooser.Choose(name, destination, manifest_);
  }
  void ChooseTreatments(const WishOf& wish_of);

  // Creates the file `path`.
  FileJob Attempt(const Path& path);

  // After an attempt. If not, it found tensors to keep exact, and left no file.
  bool stands() const { return stands_; }

  // Before an attempt, of one of the tasks.
  void KeepExact(size_t tensor, const std::string& reason);

  bool RoundsAs(const FileCompressor& other) const;

  std::span<const Task> tasks() const { return tasks_; }
  int64_t file_bytes() const { return file_bytes_; }
  const CompressedManifest& manifest() const { return manifest_; }

 private:
  absl::Status Open(const Path& path);
  absl::StatusOr<int64_t> PlanChunks();
  Steps Cut(size_t tensor);
  absl::StatusOr<Statistics> Store(Worker& worker, size_t tensor, int64_t chunk, int64_t turn);
  MomentPair PairOf(size_t tensor) const;
  absl::Status Close();
  void Reconsider(size_t tensor);
  void Describe(size_t tensor);

  // What is known of a tensor beside its entry and its task.
  struct Notes {
    bool is_second_moment = false;
    std::optional<size_t> other_moment;
    ValueSurvey survey;
    std::string reason_to_keep;  // Its first chunk's.
  };

  const SharedFile source_;
  const int64_t header_bytes_;
  const Method method_;

  // These have one entry for each tensor.
  CompressedManifest manifest_;
  std::vector<Task> tasks_;
  std::vector<Treatment> treatments_;
  std::vector<Notes> notes_;
  std::mutex notes_mutex_;

  std::optional<Appender> appender_;
  bool stands_ = false;
  int64_t file_bytes_ = 0;
};

}  // namespace mxq::checkpoint
