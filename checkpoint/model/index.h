// model.safetensors.index.json, which says which shard holds each tensor.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

inline constexpr char kIndexName[] = "model.safetensors.index.json";

// From tensors' names to shards' paths within the model's folder.
using WeightMap = std::map<std::string, Path>;

// Refuses a path that would leave the folder.
absl::StatusOr<WeightMap> ParseIndex(const std::string& text);

std::string EncodeIndex(const WeightMap& weight_map, int64_t tensor_bytes);

// That of the files which these plans would write. It is an error if two hold one name.
absl::StatusOr<std::string> IndexOf(const std::map<Path, FilePlan>& shards);

}  // namespace mxq::checkpoint
