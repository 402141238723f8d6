#include "mxq/client/checkpoint/conversion.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "mxq/client/checkpoint/model_folder.h"
#include "mxq/client/checkpoint/model_index.h"
#include "mxq/client/checkpoint/model_support.h"
#include "mxq/client/checkpoint/runner.h"
#include "mxq/client/checkpoint/skip_rules.h"
#include "mxq/client/checkpoint/staged_output.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

std::vector<TensorHeader> AllTensors(const ModelFolder& model) {
  std::vector<TensorHeader> tensors;
  for (const auto& [path, shard] : model.shards) {
    for (const auto& [name, tensor] : shard.tensors) tensors.push_back(tensor);
  }
  return tensors;
}

absl::StatusOr<Task> PlanWeight(const StoredTensor& weight, const ConvertOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(QuantizeSpec{
                                            .encoding = {.shape = weight.shape},
                                            .dtype = *AsDType(weight.type),
                                            .rule = options.rule,
                                            .report_errors = true,
                                        }));
  Task task = {.name = weight.name,
               .plan = plan,
               .inputs = {{Part::kValues, weight}},
               .require_finite = true};
  task.outputs[Part::kRowwiseData] = HeaderOfPart(plan, Part::kRowwiseData, weight.name);
  task.outputs[Part::kRowwiseScales] = HeaderOfPart(
      plan, Part::kRowwiseScales, weight.name + RulesOf(options.dialect).scales_suffix);
  return task;
}

absl::StatusOr<FileJob> PlanShard(const Safetensors& shard, const Selection& selection,
                                  const ConvertOptions& options) {
  FileJob job = {.metadata = shard.metadata};
  MarkForPyTorch(job.metadata);
  for (const auto& [name, tensor] : shard.tensors) {
    const auto skip = selection.skipped.find(name);
    absl::StatusOr<Task> task = skip == selection.skipped.end() ? PlanWeight(tensor, options)
                                                                : Task::Copy(tensor, skip->second);
    MXQ_RETURN_IF_ERROR(AboutTensor(task.status(), name));
    job.tasks.push_back(*std::move(task));
  }
  return job;
}

std::string IndexOf(const Conversion& conversion) {
  WeightMap weight_map;
  int64_t bytes = 0;
  for (const auto& [shard, job] : conversion.shards) {
    for (const Task& task : job.tasks) {
      bytes += task.output_bytes();
      for (const auto& [part, tensor] : task.outputs) weight_map[tensor.name] = shard;
    }
  }
  return EncodeIndex(weight_map, bytes);
}

// Side files go first, as they fail soonest. The config goes last: without it, no engine takes the
// folder for a model.
absl::Status WriteModel(Conversion& conversion, Client& client, const Path& folder,
                        Progress& progress) {
  for (const Path& name : conversion.side_files.copied) {
    MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder, name));
    MXQ_RETURN_IF_ERROR(CopyFile(conversion.source / name, path));
  }
  for (auto& [name, job] : conversion.shards) {
    MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder, name));
    MXQ_RETURN_IF_ERROR(RunJob(job, client, path, progress));
  }
  if (conversion.indexed) {
    MXQ_RETURN_IF_ERROR(WriteTextFile(folder / kIndexName, IndexOf(conversion)));
  }
  return WriteTextFile(folder / kConfigName, conversion.config_text);
}

}  // namespace

int64_t Conversion::input_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, job] : shards) bytes += job.input_bytes();
  return bytes;
}

absl::StatusOr<Conversion> PlanConversion(const Path& model_folder, const ConvertOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const ModelFolder model, OpenModelFolder(model_folder));
  const std::vector<TensorHeader> tensors = AllTensors(model);
  MXQ_RETURN_IF_ERROR(CheckConvertible(tensors, model.config));
  const Selection selection = SelectWeights(tensors, model.config);
  if (selection.skipped.size() == tensors.size()) {
    return InvalidArgument("%s has no Linear weight that can be quantized",
                           Quoted(model_folder.native()));
  }

  Conversion conversion = {
      .source = model_folder,
      .indexed = model.indexed,
      .config_text = WithQuantizationConfig(
          model.config,
          RulesOf(options.dialect).quantization_config(selection.ignore, options.weights_only)),
      .notes = Caveats(tensors, model.config)};
  for (const auto& [name, shard] : model.shards) {
    MXQ_ASSIGN_OR_RETURN(conversion.shards[name], PlanShard(shard, selection, options));
  }
  MXQ_ASSIGN_OR_RETURN(conversion.side_files, ChooseSideFiles(model));
  if (absl::c_linear_search(conversion.side_files.omitted, kLoneShardName)) {
    conversion.notes.emplace_back(
        "the index's shards were converted, not model.safetensors, which transformers would load");
  }
  return conversion;
}

absl::Status RunConversion(Conversion& conversion, Client& client, const Path& destination,
                           Progress& progress) {
  return PublishFolder(destination, kConfigName, [&](const Path& staged) {
    return WriteModel(conversion, client, staged, progress);
  });
}

}  // namespace mxq::checkpoint
