// Restores a compressed file or folder.
#pragma once

#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/store/replacing.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

struct Decompression {
  ListedTree source;
  Inputs inputs;
  std::map<Path, CompressedFile> files;  // The rest of the tree's are copied.
  std::map<Path, FilePlan> plans;        // Of the same files.
};

// Reads only headers. `base` is as Bases takes it.
absl::StatusOr<Decompression> PlanDecompression(const Path& input,
                                                const std::optional<Path>& base = std::nullopt);

// Writes `output` whole or not at all. The first argument must outlive the report.
absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Output& output,
                                        Client& client, Progress& progress);

}  // namespace mxq::checkpoint
