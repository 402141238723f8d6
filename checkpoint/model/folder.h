// A Hugging Face model's folder, with its shards open.
#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/safetensors/safetensors.h"
#include "mxq/checkpoint/store/inputs.h"

namespace mxq::checkpoint {

inline constexpr char kLoneShardName[] = "model.safetensors";

struct ModelFolder {
  Path path;
  ModelConfig config;
  bool indexed = false;
  std::map<Path, Safetensors> shards;  // By their paths within the folder.
  Inputs inputs;                       // Those, the config and the index.
};

// Takes a lone shard, as transformers does, or else follows the index. Each tensor that it lists
// must be where it says, and a copy elsewhere is stale. No two shards may hold the same other name.
absl::StatusOr<ModelFolder> OpenModelFolder(const Path& path);

}  // namespace mxq::checkpoint
