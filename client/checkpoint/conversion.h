// Turns a Hugging Face model into one that engines load as MXFP8.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/dialect.h"
#include "mxq/client/checkpoint/side_files.h"
#include "mxq/client/checkpoint/task.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

struct ConvertOptions {
  Dialect dialect = Dialect::kCompressedTensors;
  ScaleRule rule = ScaleRule::kRceil;
  bool weights_only = false;  // Tell engines to leave activations unquantized.
};

// All that the output will hold. Each tensor of the model has exactly one task.
struct Conversion {
  Path source;
  std::map<Path, FileJob> shards;  // Named as in the source.
  bool indexed = false;
  std::string config_text;
  SideFiles side_files;
  std::vector<std::string> notes;

  int64_t input_bytes() const;
};

// Reads only headers, the index and the config.
absl::StatusOr<Conversion> PlanConversion(const Path& model_folder, const ConvertOptions& options);

// Writes the folder `destination`, whole or not at all. It must be absent or empty.
absl::Status RunConversion(Conversion& conversion, Client& client, const Path& destination,
                           Progress& progress);

}  // namespace mxq::checkpoint
