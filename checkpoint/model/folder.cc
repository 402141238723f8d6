#include "mxq/checkpoint/model/folder.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/checkpoint/store/listing.h"

namespace mxq::checkpoint {
namespace {

absl::Status ExplainNoWeights(const Path& folder, const std::vector<Path>& names) {
  std::string message = absl::StrFormat("%s has neither %s nor %s", Quoted(folder.native()),
                                        kLoneShardName, kIndexName);
  for (const Path& name : names) {
    const Path extension = name.extension();
    const bool pickle = extension == ".bin" || extension == ".pt" || extension == ".pth";
    if ((pickle || extension == ".gguf") && !IsAppleDouble(name)) {
      absl::StrAppendFormat(&message, "; %s is a %s file, which mxq does not read",
                            Quoted(name.native()), pickle ? "pickle" : "GGUF");
      break;
    }
  }
  return absl::NotFoundError(message);
}

absl::Status OpenShard(ModelFolder& model, const Path& name) {
  if (model.shards.contains(name)) return absl::OkStatus();
  MXQ_ASSIGN_OR_RETURN(Safetensors shard, OpenSafetensors(model.path / name));
  MXQ_RETURN_IF_ERROR(CheckNotCompressed(shard));
  model.inputs.Add(*shard.file);
  model.shards.emplace(name, std::move(shard));
  return absl::OkStatus();
}

absl::Status OpenIndexedShards(ModelFolder& model) {
  MXQ_RETURN_IF_ERROR(model.inputs.Add(model.path / kIndexName));
  MXQ_ASSIGN_OR_RETURN(const WeightMap weight_map, ParseFile(model.path / kIndexName, ParseIndex));
  for (const auto& [tensor, shard] : weight_map) {
    MXQ_RETURN_IF_ERROR(WithContext(OpenShard(model, shard), "a shard that the index lists"));
    if (!model.shards.at(shard).tensors.contains(tensor)) {
      return InvalidArgument("the index puts tensor %s in %s, which does not hold it",
                             Quoted(tensor), Quoted(shard.native()));
    }
  }
  for (auto& [path, shard] : model.shards) {
    std::erase_if(shard.tensors, [&, here = path](const auto& each) {
      const auto listed = weight_map.find(each.first);
      return listed != weight_map.end() && listed->second != here;
    });
  }
  return absl::OkStatus();
}

absl::Status CheckNamesAreUnique(const ModelFolder& model) {
  WeightMap seen;
  for (const auto& [path, shard] : model.shards) {
    for (const auto& [name, tensor] : shard.tensors) {
      if (const auto [first, is_new] = seen.emplace(name, path); !is_new) {
        return InvalidArgument("tensor %s is in both %s and %s", Quoted(name),
                               Quoted(first->second.native()), Quoted(path.native()));
      }
    }
  }
  return absl::OkStatus();
}

bool HasScales(const ModelFolder& model) {
  return std::ranges::any_of(model.shards, [](const auto& shard) {
    return std::ranges::any_of(shard.second.tensors,
                               [](const auto& each) { return each.first.ends_with("_scale"); });
  });
}

}  // namespace

absl::StatusOr<ModelFolder> OpenModelFolder(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListFolder(path));
  const auto has = [&](const Path& name) { return std::ranges::binary_search(names, name); };
  if (has(kCompressedListingName)) {
    return InvalidArgument("%s is compressed; `mxq decompress` restores it", Quoted(path.native()));
  }
  if (!has(kIndexName) && !has(kLoneShardName)) return ExplainNoWeights(path, names);

  ModelFolder model = {.path = path, .indexed = !has(kLoneShardName)};
  MXQ_RETURN_IF_ERROR(model.inputs.Add(path / kConfigName));
  MXQ_ASSIGN_OR_RETURN(model.config, ParseFile(path / kConfigName, ParseModelConfig));
  MXQ_RETURN_IF_ERROR(model.indexed ? OpenIndexedShards(model) : OpenShard(model, kLoneShardName));
  MXQ_RETURN_IF_ERROR(CheckNamesAreUnique(model));
  // Beside a model that has no scales, it is only a leftover.
  if (has(kModelOptConfigName) && HasScales(model)) {
    const auto parse = std::bind_front(WithModelOptConfig, model.config);
    MXQ_ASSIGN_OR_RETURN(model.config, ParseFile(path / kModelOptConfigName, parse));
  }
  return model;
}

}  // namespace mxq::checkpoint
