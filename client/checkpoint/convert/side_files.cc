#include "mxq/client/checkpoint/convert/side_files.h"

#include <algorithm>

#include "mxq/client/checkpoint/convert/model_index.h"
#include "mxq/kernels/plan/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

bool IsWeights(const Path& file) {
  static const RE2 kWeights(
      R"(\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|h5|keras|msgpack|ot|tflite|onnx|onnx_data))"
      R"((\.index(\.\w+)?\.json)?$)");
  // sentence-transformers keeps later stages, which are no copies, in folders such as 2_Dense.
  static const RE2 kLaterStage(R"(^\d+_\w+/)");
  return RE2::PartialMatch(file.native(), kWeights) &&
         !RE2::PartialMatch(file.native(), kLaterStage);
}

bool IsRewritten(const ModelFolder& model, const Path& name) {
  return name == kConfigName || name == kIndexName || model.shards.contains(name);
}

// Adds what is in the subfolder `within` to `files`.
absl::Status Collect(const ModelFolder& model, const Path& output, const Path& within,
                     SideFiles& files) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> entries, ListFolder(model.path / within));
  for (Path& entry : entries) entry = within / entry;
  std::erase_if(entries, [&](const Path& entry) {
    std::error_code absent;
    return IsRewritten(model, entry) ||
           std::filesystem::equivalent(model.path / entry, output, absent);
  });
  if (!within.empty() && std::ranges::any_of(entries, IsWeights)) {
    files.omitted.push_back(within);
    return absl::OkStatus();
  }
  for (const Path& entry : entries) {
    std::error_code unreadable;  // Copying will say why.
    const Path path = model.path / entry;
    if (!std::filesystem::is_directory(path, unreadable)) {
      const bool outdated = entry == kModelOptConfigName || entry == kReportName;
      (IsWeights(entry) || outdated ? files.omitted : files.copied).push_back(entry);
    } else if (entry.filename().native().starts_with('.') ||
               std::filesystem::is_symlink(path, unreadable)) {  // A link may lead in a circle.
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
      R"(\..*|original|metal|onnx|openvino|coreml|checkpoint-\d+|.*\.(gguf|onnx|onnx_data|tflite)|)"
      R"(model\..*|(consolidated|(pytorch|tf|flax|rust|openvino)_model)\b.*|)"
      R"((training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+)");
  return omitted != kModelOptConfigName && omitted != kReportName &&
         !RE2::FullMatch(omitted.filename().native(), kSpare);
}

absl::StatusOr<SideFiles> ChooseSideFiles(const ModelFolder& model, const Path& output) {
  SideFiles files;
  MXQ_RETURN_IF_ERROR(Collect(model, output, /*within=*/"", files));
  return files;
}

}  // namespace mxq::checkpoint
