// Turns a model in MXFP8 or block-FP8 back into one of plain floats.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/convert/side_files.h"
#include "mxq/client/checkpoint/dequantize_file.h"
#include "mxq/client/checkpoint/replacing.h"
#include "mxq/client/checkpoint/report.h"
#include "mxq/client/checkpoint/runner.h"

namespace mxq::checkpoint {

struct Reversal {
  Path source;
  Inputs inputs;
  std::map<Path, FilePlan> shards;
  std::map<Path, std::string> documents;  // The config and the index.
  SideFiles side_files;
  std::vector<Task> checks;  // Of the source's files, against its checksums.
};

// Reads only headers, the index and the config.
absl::StatusOr<Reversal> PlanReversal(const Path& source, const Path& destination,
                                      const DequantizeOptions& options);

// Writes `output` whole or not at all. `reversal` must outlive the report.
absl::StatusOr<Report> RunReversal(Reversal& reversal, const Output& output, Client& client,
                                   Progress& progress);

}  // namespace mxq::checkpoint
