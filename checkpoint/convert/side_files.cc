#include "mxq/checkpoint/convert/side_files.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/family_table.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/store/listing.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

bool IsWeights(const Path& file) {
  static const RE2 kWeights(
      R"(\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|h5|keras|msgpack|ot|tflite|onnx|onnx_data))"
      R"((\.index(\.\w+)?\.json)?$)");
  return RE2::PartialMatch(file.native(), kWeights);
}

bool DescribesEarlierConversion(const Path& name) {
  return name == kModelOptConfigName || name == kReportName || name == kConvertedListingName ||
         name == kExpertsTableName;
}

// Engines look for weights only at the top, and there they may take any of two kinds for the
// model's.
bool IsOmitted(const Path& file) {
  static const RE2 kOptimizerState(R"((.*/)?optimizer\.(pt|pth|bin))");
  if (RE2::FullMatch(file.native(), kOptimizerState)) return true;
  if (file.has_parent_path()) return false;
  // With this and no weights a loader fails, and with both it fetches the adapter's base instead.
  if (DescribesEarlierConversion(file) || file == "adapter_config.json") return true;
  const bool could_be_loaded = file.extension() != ".pt" && file.extension() != ".pth";
  return IsWeights(file) && (could_be_loaded || !MayBeNeeded(file));
}

bool IsHidden(const Path& name) { return name.filename().native().starts_with('.'); }

// `entries` are what a subfolder holds.
bool HoldsSpareWeights(const Path& folder, const std::vector<Path>& entries) {
  if (folder.empty()) return false;
  const auto marks_an_output = [](const Path& entry) {
    return entry.filename() == kReportName || entry.filename() == kCompressedListingName;
  };
  return std::ranges::any_of(entries, marks_an_output) ||
         (std::ranges::any_of(entries, IsWeights) && !MayBeNeeded(folder));
}

bool IsRewritten(const ModelFolder& model, const Path& name) {
  return name == kConfigName || name == kIndexName || model.shards.contains(name);
}

// Adds what is in the subfolder `within` to `files`.
absl::Status Collect(const ModelFolder& model, const Path& output, const Path& within,
                     SideFiles& files) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListContents(model.path / within));
  std::vector<Path> entries;
  for (const Path& name : names) {
    MXQ_ASSIGN_OR_RETURN(const bool is_output, IsSameFile(model.path / within / name, output));
    if (is_output || IsAppleDouble(name) || IsRewritten(model, within / name)) continue;
    entries.push_back(within / name);
  }
  if (HoldsSpareWeights(within, entries)) {
    files.omitted.push_back(within);
    return absl::OkStatus();
  }
  for (const Path& entry : entries) {
    MXQ_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(model.path / entry));
    MXQ_ASSIGN_OR_RETURN(const EntryType type, TypeOf(model.path / entry));
    if (!is_folder) {
      (IsOmitted(entry) ? files.omitted : files.copied).push_back(entry);
    } else if (IsHidden(entry) || type == EntryType::kLink) {  // A link may lead in a circle.
      files.omitted.push_back(entry);
    } else {
      MXQ_RETURN_IF_ERROR(Collect(model, output, entry, files));
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool MayBeNeeded(const Path& omitted) {
  static const RE2 kSpare(
      R"(\..*|original|metal|onnx|openvino|coreml|(checkpoint-|global_step)\d+|)"
      R"(.*\.(gguf|onnx|onnx_data|tflite)|)"
      R"(model(\..*|-\d+-of-\d+\..*)|(consolidated|(pytorch|tf|flax|rust|openvino)_model)\b.*|)"
      R"((training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+)");
  return !DescribesEarlierConversion(omitted) &&
         !RE2::FullMatch(omitted.filename().native(), kSpare);
}

absl::StatusOr<std::set<Path>> ChooseDownloads(const std::vector<Path>& files, const Path& folder) {
  std::map<Path, std::vector<Path>> contents;
  for (const Path& file : files) contents[file.parent_path()].push_back(file);
  std::set<Path> omitted_folders;
  for (const auto& [name, entries] : contents) {
    if (HoldsSpareWeights(name, entries)) omitted_folders.insert(name);
  }
  const auto is_copied = [&](const Path& file) {
    for (Path above = file.parent_path(); above.has_filename(); above = above.parent_path()) {
      if (IsHidden(above) || omitted_folders.contains(above)) return false;
    }
    return !IsOmitted(file) && !IsAppleDouble(file);
  };
  const auto has = [&](const Path& name) { return std::ranges::count(files, name) > 0; };

  std::set<Path> needed;
  if (has(kLoneShardName)) {
    needed.insert(kLoneShardName);
  } else if (has(kIndexName)) {
    MXQ_ASSIGN_OR_RETURN(const WeightMap weight_map, ParseFile(folder / kIndexName, ParseIndex));
    for (const auto& [tensor, shard] : weight_map) needed.insert(shard);
  } else {
    return InvalidArgument("it has neither %s nor %s", kLoneShardName, kIndexName);
  }
  std::ranges::copy_if(files, std::inserter(needed, needed.end()), is_copied);
  return needed;
}

absl::Status CheckIsDownloaded(const File& file) {
  // A clone often leaves out pictures and the like, which no loader reads.
  static const RE2 kNeeded(
      R"(\.(json|model|txt|tiktoken|spm|jinja|py|pt|pth|bin|safetensors)$|^tokenizer)");
  if (!RE2::PartialMatch(file.path().filename().native(), kNeeded)) return absl::OkStatus();
  MXQ_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(std::ssize(kLfsPointerStart)));
  return CheckNotLfsPointer(file.path(), start);
}

absl::StatusOr<SideFiles> ChooseSideFiles(const ModelFolder& model, const Path& output) {
  SideFiles files;
  MXQ_RETURN_IF_ERROR(Collect(model, output, /*within=*/"", files));
  return files;
}

}  // namespace mxq::checkpoint
