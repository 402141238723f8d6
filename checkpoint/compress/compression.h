// Compresses a safetensors file or a folder for storage, and restores it.
#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/compress/compressed_file.h"
#include "mxq/checkpoint/compress/file_compressor.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/store/replacing.h"
#include "mxq/checkpoint/tasks/patterns.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"

namespace mxq::checkpoint {

struct CompressOptions {
  bool zstd = true;
  Patterns lossy;  // The tensors that may be rounded.
  Patterns keep;   // Those that stay exact even so.
};

struct Compression {
  Tree tree;
  Inputs inputs;
  std::map<Path, FileCompressor> files;  // The rest of the tree's are copied.
};

struct Decompression {
  ListedTree source;
  Inputs inputs;
  std::map<Path, CompressedFile> files;  // Likewise.
  std::map<Path, FilePlan> plans;        // Of the same files.
};

// These read only headers.
absl::StatusOr<Compression> PlanCompression(const Path& input, CompressOptions options);
absl::StatusOr<Decompression> PlanDecompression(const Path& input);

// These write `output` whole or not at all. The first argument must outlive the report.
absl::StatusOr<Report> RunCompression(Compression& compression, const Output& output,
                                      Client& client, Progress& progress);
absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Output& output,
                                        Client& client, Progress& progress);

}  // namespace mxq::checkpoint
