// Compresses a file or a folder for storage.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/file_compressor.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/store/replacing.h"
#include "mxq/checkpoint/tasks/patterns.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

struct CompressOptions {
  bool NeedsEngine() const { return !lossy.empty() || method.preset == Preset::kCompact; }

  Method method;
  Patterns lossy;  // The tensors that may be rounded to MXFP8.
  Patterns keep;   // Those that stay exact, whatever that and the preset say.
};

struct Compression {
  Tree tree;
  Inputs inputs;
  std::map<Path, FileCompressor> files;
  std::map<Path, Path> links;  // To the file of the same bytes. The rest of the tree's are copied.
  Report findings;
};

// Reads only headers. `destination` is where the output will stay, from which it names its base.
absl::StatusOr<Compression> PlanCompression(const Path& input, const Path& destination,
                                            CompressOptions options);

// Writes `output` whole or not at all. The first argument must outlive the report.
absl::StatusOr<Report> RunCompression(Compression& compression, const Output& output,
                                      Client& client, Progress& progress);

}  // namespace mxq::checkpoint
