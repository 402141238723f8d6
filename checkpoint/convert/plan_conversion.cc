#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/convert/tensor_planner.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/selection/model_support.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/kernels/plan/info.h"

namespace mxq::checkpoint {
namespace {

// The config decides how experts and block scales are read.
std::string RecipeOf(const FilePlan& plan, const ModelConfig& config, const Conversion& conversion,
                     const std::string& sharers) {
  // A rule that is named holds for quantized sources too, where the default does not.
  const bool is_named = conversion.options.rule != ScaleRule::kOfFormat && config.dialect &&
                        BlockFormatOf(conversion.options.wishes.format).has_float_scales();
  std::string text =
      absl::StrCat(Version(), NameOf(conversion.rule), is_named ? "!" : "", config.text, sharers);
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
           .reason = "scales",
           .input_bytes = scales.bytes}};
}

absl::Status AddShard(const Path& path, const ModelFolder& model,
                      const std::map<std::string, const ModelTensor*>& tensors,
                      const TensorPlanner& planner, Conversion& conversion) {
  const Safetensors& shard = model.shards.at(path);
  FilePlan plan = {.metadata = shard.metadata};
  MarkForPyTorch(plan.metadata);
  Origin origin;
  std::string sharers;
  origin.sources.Add(*shard.file);
  for (const auto& [name, stored] : shard.tensors) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) {
      plan.tasks.push_back(MergedScales(stored));
      continue;
    }
    const ModelTensor& tensor = *found->second;
    MXQ_ASSIGN_OR_RETURN(plan.tasks.emplace_back(), AboutTensor(planner.PlanTensor(tensor), name));
    for (const SharedFile& file : planner.SourcesOf(tensor)) origin.sources.Add(*file);
    sharers += planner.SharersOf(tensor);
  }
  if (std::ranges::all_of(plan.tasks, [](const Task& task) { return task.outputs.empty(); })) {
    std::ranges::move(plan.tasks, std::back_inserter(conversion.unsharded));
    return absl::OkStatus();
  }
  origin.recipe = RecipeOf(plan, model.config, conversion, sharers);
  conversion.origins[path] = std::move(origin);
  conversion.shards[path] = std::move(plan);
  return absl::OkStatus();
}

absl::Status AddSideFiles(const ModelFolder& model, Conversion& conversion) {
  MXQ_ASSIGN_OR_RETURN(SideFiles files, ChooseSideFiles(model, conversion.destination));
  for (const Path& name : files.copied) {
    MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(model.path / name));
    MXQ_RETURN_IF_ERROR(CheckIsDownloaded(*file));
    conversion.origins[name].sources.Add(*file);
    conversion.inputs.Add(*file);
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

// Engines decode to the type that the config names, and but for one loader only bf16 works.
std::string ConfigText(const ModelConfig& config, const Layers& layers,
                       const ModelTensors& tensors) {
  const Audience& audience = layers.audience;
  std::string text = WithQuantizationConfig(config.text, layers.description.quantization_config);
  const std::set alone = {InferenceEngine::kTransformers};
  if (audience.dialect == Dialect::kFp8 && audience.engines == alone) return text;
  const bool is_bf16 = std::ranges::none_of(layers.linears, [&](const Linear& linear) {
    const StoredType type = tensors.at(linear.tensor).stored.type;
    return type == StoredType::kF16 || type == StoredType::kF32;
  });
  return WithDtype(std::move(text), Dtype::kBf16, /*add=*/!is_bf16);
}

// With the way round that these experts had, where the family allows either.
Family AsFound(Family family, const ExpertSplits& splits) {
  using enum ExpertLayout::Axis;
  for (const auto& [name, split] : splits) {
    if (split.ok())
      family.experts.at(family.Parse(name).key).k = split->transposed ? kMiddle : kLast;
  }
  return family;
}

std::string GpusFor(const EngineFacts& engine, const std::set<Format>& formats) {
  std::vector<std::string> each;
  std::set<std::string> different;
  for (const Format format : formats) {
    each.push_back(absl::StrCat(engine.of(format).gpus, " for ", NameOf(format)));
    different.insert(engine.of(format).gpus);
  }
  return different.size() == 1 ? *different.begin() : absl::StrJoin(each, "; ");
}

void NoteAudience(const Layers& layers, const Family& family, const FamilyTable& table,
                  Conversion& conversion) {
  conversion.dialect = layers.audience.dialect;
  if (!family.guess.empty()) {
    conversion.warnings.push_back("this is a guess, which no engine has been seen to load: " +
                                  family.guess);
    return;
  }
  const std::set<Format> formats = FormatsOf(layers.linears);
  for (const InferenceEngine engine : layers.audience.engines) {
    const auto facts = table.engines.find(engine);
    const EngineFacts known = facts == table.engines.end() ? EngineFacts() : facts->second;
    conversion.engines.push_back({NameOf(engine), known.version, GpusFor(known, formats)});
  }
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
  MXQ_ASSIGN_OR_RETURN(const ModelTensors tensors, GatherTensors(model));
  MXQ_RETURN_IF_ERROR(CheckConvertible(tensors, model.config));
  MXQ_ASSIGN_OR_RETURN(const FamilyTable table, FamilyTable::Load(options.table));
  MXQ_ASSIGN_OR_RETURN(const Family family,
                       FindFamily(table, tensors, model.config, options.guess));

  const ExpertSplits splits = SplitExperts(tensors, family, model.config);
  MXQ_ASSIGN_OR_RETURN(const Layers layers,
                       PlanLayers(tensors, splits, model.config, table, family, options));
  const Description& description = layers.description;
  const TensorPlanner planner(layers, splits, options);

  Conversion conversion = {.source = source,
                           .destination = destination,
                           .options = options,
                           .rule = planner.RuleOf(options.wishes.format),
                           .quantizes_activations = description.quantizes_activations,
                           .inputs = model.inputs,
                           .documents = {description.files.begin(), description.files.end()},
                           .config_text = ConfigText(model.config, layers, tensors),
                           .warnings = layers.warnings};
  if (layers.calibration) conversion.inputs.Add(*layers.calibration->file());
  if (options.bits || layers.are_mixed()) conversion.bits = MeanBits(layers.linears);
  NoteAudience(layers, family, table, conversion);
  const bool is_either_way = std::ranges::any_of(family.experts, [](const auto& each) {
    return each.second.k == ExpertLayout::Axis::kEither;
  });
  if (!splits.empty() && (options.table || !family.guess.empty() || is_either_way)) {
    conversion.documents[kExpertsTableName] =
        TableOfExperts(model.config.model_type, AsFound(family, splits));
  }
  const auto by_stored_name = ByStoredName(tensors);
  for (const auto& [path, shard] : model.shards) {
    MXQ_RETURN_IF_ERROR(AddShard(path, model, by_stored_name, planner, conversion));
  }
  MXQ_ASSIGN_OR_RETURN(std::string index, IndexOf(conversion.shards));
  if (model.indexed) conversion.documents[kIndexName] = std::move(index);
  MXQ_RETURN_IF_ERROR(AddSideFiles(model, conversion));
  return conversion;
}

}  // namespace mxq::checkpoint
