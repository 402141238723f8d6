#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/convert/conversion.h"
#include "mxq/client/checkpoint/convert/description.h"
#include "mxq/client/checkpoint/convert/model_support.h"
#include "mxq/client/checkpoint/convert/side_files.h"
#include "mxq/client/checkpoint/convert/tensor_planner.h"
#include "mxq/client/checkpoint/model/folder.h"
#include "mxq/client/checkpoint/model/index.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// The config decides how experts and block scales are read.
std::string RecipeOf(const FilePlan& plan, const ModelConfig& config, ScaleRule rule) {
  std::string text = absl::StrCat(Version(), NameOf(rule), config.text);
  for (const Task& task : plan.tasks) {
    for (const StoredTensor& output : task.outputs) {
      absl::StrAppend(&text, Quoted(output.name), output.TypeAndShape());
    }
  }
  return ChecksumOf(text);
}

Task MergedScales(const StoredTensor& scales) {
  return {{.tensor = scales,
           .action = Action::kMerged,
           .reason = "block-FP8 scales",
           .input_bytes = scales.bytes}};
}

absl::Status AddShard(const Path& path, const ModelFolder& model, const ModelTensors& tensors,
                      const TensorPlanner& planner, Conversion& conversion) {
  const Safetensors& shard = model.shards.at(path);
  const ConvertOptions& options = conversion.options;
  FilePlan plan = {.metadata = shard.metadata};
  MarkForPyTorch(plan.metadata);
  Origin origin;
  origin.sources.Add(*shard.file);
  for (const auto& [name, stored] : shard.tensors) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) {
      plan.tasks.push_back(MergedScales(stored));
      continue;
    }
    const ModelTensor& tensor = found->second;
    absl::StatusOr<Task> task = planner.PlanTensor(tensor, options.rule, options.dialect);
    MXQ_RETURN_IF_ERROR(AboutTensor(task.status(), name));
    plan.tasks.push_back(*std::move(task));
    if (tensor.scales) origin.sources.Add(*tensor.scales->tensor.file);
  }
  if (std::ranges::all_of(plan.tasks, [](const Task& task) { return task.outputs.empty(); })) {
    std::ranges::move(plan.tasks, std::back_inserter(conversion.unsharded));
    return absl::OkStatus();
  }
  origin.recipe = RecipeOf(plan, model.config, options.rule);
  conversion.origins[path] = std::move(origin);
  conversion.shards[path] = std::move(plan);
  return absl::OkStatus();
}

absl::Status AddIndex(const ModelFolder& model, Conversion& conversion) {
  WeightMap weight_map;
  int64_t bytes = 0;
  for (const auto& [shard, plan] : conversion.shards) {
    for (const Task& task : plan.tasks) {
      bytes += task.output_bytes;
      for (const StoredTensor& output : task.outputs) {
        if (weight_map.emplace(output.name, shard).second) continue;
        return InvalidArgument("the name %s would be used twice in the output",
                               Quoted(output.name));
      }
    }
  }
  if (model.indexed) conversion.documents[kIndexName] = EncodeIndex(weight_map, bytes);
  return absl::OkStatus();
}

absl::Status AddSideFiles(const ModelFolder& model, Conversion& conversion) {
  MXQ_ASSIGN_OR_RETURN(SideFiles files, ChooseSideFiles(model, conversion.destination));
  for (const Path& name : files.copied) {
    MXQ_ASSIGN_OR_RETURN(const File file, File::Open(model.path / name));
    conversion.origins[name].sources.Add(file);
    conversion.inputs.Add(file);
  }
  if (absl::c_linear_search(files.omitted, kLoneShardName)) {
    conversion.warnings.emplace_back(
        "the index's shards were converted, not model.safetensors, which transformers would load");
  }
  std::vector<std::string> missed;
  for (const Path& name : files.omitted) {
    if (MayBeNeeded(name)) missed.push_back(Quoted(name.native()));
  }
  if (!missed.empty()) {
    conversion.warnings.push_back(
        "these were omitted, but may be no copies of the weights; copy any that the model needs: " +
        absl::StrJoin(missed, ", "));
  }
  conversion.side_files = std::move(files.copied);
  conversion.omitted = std::move(files.omitted);
  return absl::OkStatus();
}

absl::Status CheckAnyIsQuantized(const Path& source, const TensorPlanner& planner) {
  if (std::ranges::any_of(planner.linears(), &Linear::quantized)) return absl::OkStatus();
  std::string message =
      absl::StrFormat("%s has no Linear weight that can be quantized", Quoted(source.native()));
  for (const std::string& warning : planner.warnings()) absl::StrAppend(&message, "; ", warning);
  return absl::InvalidArgumentError(message);
}

}  // namespace

std::set<Path> AllShards(const Conversion& conversion) {
  std::set<Path> names;
  for (const auto& [name, plan] : conversion.shards) names.insert(name);
  return names;
}

std::set<Path> OwnShards(const Conversion& conversion) {
  const std::optional<ModelPart>& part = conversion.options.part;
  return part ? part->Choose(conversion.shards) : AllShards(conversion);
}

absl::StatusOr<Conversion> PlanConversion(const Path& source, const Path& destination,
                                          const ConvertOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const ModelFolder model, OpenModelFolder(source));
  MXQ_ASSIGN_OR_RETURN(const bool is_source, IsSameFile(source, destination));
  if (is_source) {
    return InvalidArgument("the output %s is the model's own folder", Quoted(destination.native()));
  }
  MXQ_RETURN_IF_ERROR(CheckConvertible(model.config));
  MXQ_ASSIGN_OR_RETURN(const ModelTensors tensors, GatherTensors(model));
  MXQ_RETURN_IF_ERROR(CheckConvertible(tensors));
  const TensorPlanner planner(tensors, model.config, options.choices);
  MXQ_RETURN_IF_ERROR(CheckAnyIsQuantized(source, planner));

  const Description description =
      Describe(options.dialect, ListSkipped(planner.linears()), options.weights_only);
  Conversion conversion = {
      .source = source,
      .destination = destination,
      .options = options,
      .inputs = model.inputs,
      .documents = {description.files.begin(), description.files.end()},
      .config_text = WithQuantizationConfig(model.config, description.quantization_config),
      .warnings = Caveats(planner.linears(), tensors, model.config, options.dialect)};
  absl::c_copy(planner.warnings(), std::back_inserter(conversion.warnings));
  absl::c_copy(description.warnings, std::back_inserter(conversion.warnings));
  for (const auto& [path, shard] : model.shards) {
    MXQ_RETURN_IF_ERROR(AddShard(path, model, tensors, planner, conversion));
  }
  MXQ_RETURN_IF_ERROR(AddIndex(model, conversion));
  MXQ_RETURN_IF_ERROR(AddSideFiles(model, conversion));
  return conversion;
}

}  // namespace mxq::checkpoint
