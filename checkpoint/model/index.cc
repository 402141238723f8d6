#include "mxq/checkpoint/model/index.h"

#include "mxq/base/json.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<Path> ParseShardName(const std::string& name) {
  if (!StaysInside(name)) {
    return InvalidArgument("the shard %s is not a file inside the model's folder", Quoted(name));
  }
  return Path(name).lexically_normal();
}

}  // namespace

absl::StatusOr<WeightMap> ParseIndex(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json index, ParseObject(text));
  const Json& entries = Member(index, "weight_map");
  if (!entries.is_object() || entries.empty()) {
    return InvalidArgument("\"weight_map\" must be an object that lists tensors");
  }
  WeightMap weight_map;
  for (const auto& entry : entries.items()) {
    MXQ_ASSIGN_OR_RETURN(const std::string shard, StringMember(entries, entry.key()));
    MXQ_ASSIGN_OR_RETURN(weight_map[entry.key()], ParseShardName(shard));
  }
  return weight_map;
}

std::string EncodeIndex(const WeightMap& weight_map, int64_t tensor_bytes) {
  Json index = {{"metadata", {{"total_size", tensor_bytes}}}};
  for (const auto& [tensor, shard] : weight_map) index["weight_map"][tensor] = shard.native();
  return Dump(index, /*indent=*/2) + "\n";
}

absl::StatusOr<std::string> IndexOf(const std::map<Path, FilePlan>& shards) {
  WeightMap weight_map;
  int64_t bytes = 0;
  for (const auto& [shard, plan] : shards) {
    for (const Task& task : plan.tasks) {
      bytes += task.output_bytes;
      for (const StoredTensor& output : task.outputs) {
        if (weight_map.emplace(output.name, shard).second) continue;
        return InvalidArgument("the name %s would be used twice in the output",
                               Quoted(output.name));
      }
    }
  }
  return EncodeIndex(weight_map, bytes);
}

}  // namespace mxq::checkpoint
