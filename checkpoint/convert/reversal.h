// Turns a quantized model back into one of plain floats.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/quantized/dequantize_file.h"
#include "mxq/checkpoint/store/replacing.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"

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
