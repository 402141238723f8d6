// Which of a model's other files belong with the converted model.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/model_folder.h"

namespace mxq::checkpoint {

// Paths within the model's folder. With its config, index and shards, they account for all of it.
struct SideFiles {
  std::vector<Path> copied;
  // Other copies of the weights, which an engine might load instead; folders that hold such
  // copies; and folders that are hidden, such as .git, or are links.
  std::vector<Path> omitted;
};

absl::StatusOr<SideFiles> ChooseSideFiles(const ModelFolder& model);

}  // namespace mxq::checkpoint
