// Turns a Hugging Face model into a quantized one that engines load.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/model_part.h"
#include "mxq/checkpoint/convert/origin.h"
#include "mxq/checkpoint/model/dialect.h"
#include "mxq/checkpoint/selection/audience.h"
#include "mxq/checkpoint/selection/selection.h"
#include "mxq/checkpoint/tasks/report.h"
#include "mxq/checkpoint/tasks/runner.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

struct ConvertOptions {
  Wishes wishes;
  ScaleRule rule = ScaleRule::kOfFormat;
  std::optional<Path> table;  // Of more families than are built in.
  bool guess = false;         // Convert a model that is in neither.
  bool force = false;         // Replace a folder that mxq wrote.
  Choices choices;
  std::optional<Path> calibration;
  std::optional<double> bits;     // The mean to fit, with some layers in kWideFormat.
  std::optional<ModelPart> part;  // Convert only its shards, and leave the rest to other processes.
  std::function<void()> on_wait = [] {};  // A part has to wait for another process.
};

// All that the output will hold. Each tensor of the model has exactly one task, and no shard's
// tasks depend on another's.
struct Conversion {
  Path source;
  Path destination;
  ConvertOptions options;
  Dialect dialect = Dialect::kCompressedTensors;
  ScaleRule rule = ScaleRule::kRceil;
  bool quantizes_activations = false;
  std::optional<double> bits;  // The mean, where layers may differ.
  std::vector<LoadingEngine> engines;
  Inputs inputs;
  // Files keep the names that they have in the source.
  std::map<Path, FilePlan> shards;
  std::vector<Path> side_files;
  std::map<Path, Origin> origins;         // Of both.
  std::map<Path, std::string> documents;  // The index, and what the dialect adds.
  std::string config_text;
  std::vector<Task> unsharded;  // The tasks of source shards that hold nothing but scales.
  std::vector<Path> omitted;
  std::vector<std::string> warnings;
};

std::set<Path> AllShards(const Conversion& conversion);
std::set<Path> OwnShards(const Conversion& conversion);  // Its part's, if it has one.

// Reads only headers, the index and the config, and with a calibration, a little of each tensor.
absl::StatusOr<Conversion> PlanConversion(const Path& source, const Path& destination,
                                          const ConvertOptions& options);

// Each tensor's fate, with no errors yet. The conversion must outlive its reports.
Report PreviewConversion(Conversion& conversion);

// Writes the destination, which must be absent, empty, or what an earlier run left. Files appear
// whole, and the config last. Those that an earlier run made from the same origin are read, and
// kept if they are intact.
//
// A part reports on its own shards, unless it finds all the others' finished. Then it completes the
// model, and reports on the whole. It is an error if one of theirs has another origin.
absl::StatusOr<Report> RunConversion(Conversion& conversion, Client& client, Progress& progress);

}  // namespace mxq::checkpoint
