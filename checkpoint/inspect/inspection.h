// Says what a file or a folder holds, checks its checksums, and compares it with its original.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

enum class Kind : uint8_t {
  kSafetensorsFile,
  kQuantizedFile,
  kCompressedFile,
  kFolder,
  kCompressedFolder,
  kModel,
  kMxfp8Model,  // From here on, in the order of Format.
  kMxfp4Model,
  kNvfp4Model,
  kFp8ChannelModel,
  kFp8BlockModel,
};

// A tensor's input bytes are those that are stored, and its output bytes those that it stands for.
struct Inspection {
  std::optional<Kind> kind;
  Report findings;  // So far, without the tasks.
  bool has_checksums = false;
  std::optional<int64_t> stored_bytes;  // Of all files.
  int64_t linked_bytes = 0;             // What they would take besides, with no links listed.
  Inputs inputs;
  std::vector<Task> tasks;
  std::list<CompressedFile> compressed;  // What the tasks read.
};

// Reads only headers. `base` is as Bases takes it.
absl::StatusOr<Inspection> PlanInspection(const Path& path, const std::optional<Path>& original,
                                          const std::optional<Path>& base = std::nullopt);

// Reads all that has a checksum or an original. The inspection must outlive the report.
absl::StatusOr<Report> RunInspection(Inspection& inspection, Client& client, Progress& progress);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Kind, "kind", "safetensors file", "quantized file",
               "compressed file", "folder", "compressed folder", "model", "MXFP8 model",
               "MXFP4 model", "NVFP4 model", "channel-FP8 model", "block-FP8 model");
