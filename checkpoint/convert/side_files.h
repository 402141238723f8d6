// Which of a model's other files belong with the converted model.
#pragma once

#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/folder.h"

namespace mxq::checkpoint {

inline constexpr char kReportName[] = "mxq-report.json";

// Paths within the model's folder. With its config, index and shards, they account for all of
// it, but for what mxq and macOS leave in folders.
struct SideFiles {
  std::vector<Path> copied;
  // Other copies of the weights, which an engine might load instead; folders that hold such
  // copies; folders that are hidden, such as .git, or are links; and what describes an earlier
  // quantization.
  std::vector<Path> omitted;
};

// Whether the model may need what was omitted: it is not named like a copy of the weights, or like
// what training and other tools leave behind.
bool MayBeNeeded(const Path& omitted);

// `output` is where the converted model goes, which may be inside the model's folder.
absl::StatusOr<SideFiles> ChooseSideFiles(const ModelFolder& model, const Path& output);

// Which of a repository's `files` a conversion reads. If they have an index, it is in `folder`.
absl::StatusOr<std::set<Path>> ChooseDownloads(const std::vector<Path>& files, const Path& folder);

// An error if a file that a loader may read is a Git LFS pointer.
absl::Status CheckIsDownloaded(const File& file);

}  // namespace mxq::checkpoint
