// What a command that handled tensors has to say.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

struct Sizes {
  int64_t input = 0;
  int64_t output = 0;
};

// An engine that loads a converted model.
struct LoadingEngine {
  std::string name;
  std::string version;  // That which was seen to.
  std::string gpus;
};

// What was written or read, and how.
enum class Fact : uint8_t {
  kOutput,
  kPath,
  kBase,
  kKind,
  kModelType,
  kFormat,
  kDialect,
  kRule,
  kActivations,
  kCalibration,
  kFingerprint,
  kPart,
  kChecksums
};

// What became of a file other than those of tensors, or of a shard in a conversion's part.
enum class FileFate : uint8_t {
  kAssigned,
  kCopied,
  kLinked,  // Another name of a file that is stored once.
  kOmitted,
  kOther,
  kPacked,  // Compressed, with no look at what it holds.
  kPending,
  kResumed,
  kUnreached  // By a preset.
};

struct Report {
  // The tasks must outlive the report.
  void Add(std::span<const Task> tasks);

  std::map<Fact, std::string> facts;
  std::optional<std::vector<LoadingEngine>> engines;
  std::vector<const Outcome*> tensors;
  Outcome total;
  std::map<Yardstick, DirectionStatistics> errors;  // Of a preset. They are not in the total.
  Sizes packed_bytes;                               // Of the files of that fate.
  std::optional<Sizes> file_bytes;  // Of all files, whole, where there may be more than tensors.
  std::map<FileFate, std::vector<Path>> files;
  std::vector<std::string> warnings;
  std::optional<double> bits;  // The mean of the quantized weights, if they may differ.
  std::optional<double> seconds;
  int64_t timed_bytes = 0;  // The input that was read in that time.
};

// Errors keep `digits` significant digits.
std::string ReportJson(const Report& report, int digits = 17);

// From the start of such a text. A report that is from before they were recorded has none.
absl::StatusOr<std::vector<LoadingEngine>> EnginesIn(const std::string& report_json);

}  // namespace mxq::checkpoint

MXQ_ENUM_NAMES(mxq::checkpoint::Fact, "fact", "output", "path", "base", "kind", "model_type",
               "format", "dialect", "rule", "activations", "calibration", "fingerprint", "part",
               "checksums");
MXQ_ENUM_NAMES(mxq::checkpoint::FileFate, "fate", "assigned", "copied", "linked", "omitted",
               "other", "packed", "pending", "resumed", "unreached");
