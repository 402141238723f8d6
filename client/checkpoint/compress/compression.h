// Compresses a safetensors file or a folder for storage, and restores it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/compress/compressed_file.h"
#include "mxq/client/checkpoint/compress/file_compressor.h"
#include "mxq/client/checkpoint/compress/listing.h"
#include "mxq/client/checkpoint/patterns.h"
#include "mxq/client/checkpoint/report.h"
#include "mxq/client/checkpoint/runner.h"
#include "mxq/client/checkpoint/tree.h"

namespace mxq::checkpoint {

struct CompressOptions {
  bool zstd = false;
  Patterns keep;  // Tensors to keep exact.
};

struct Compression {
  Tree tree;
  std::map<Path, FileCompressor> files;  // The rest of the tree's are copied.
  std::vector<std::string> warnings;
};

struct Decompression {
  Tree tree;
  Listing listing;
  std::map<Path, CompressedFile> files;  // Likewise.
  std::map<Path, FilePlan> plans;        // Of the same files.
  std::vector<std::string> warnings;
};

// These read only headers.
absl::StatusOr<Compression> PlanCompression(const Path& input, CompressOptions options);
absl::StatusOr<Decompression> PlanDecompression(const Path& input);

// These write `output` whole or not at all. The first argument must outlive the report.
absl::StatusOr<Report> RunCompression(Compression& compression, const Path& output, Client& client,
                                      Progress& progress);
absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Path& output,
                                        Client& client, Progress& progress);

}  // namespace mxq::checkpoint
