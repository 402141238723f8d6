#include "mxq/checkpoint/convert/tensor_planner.h"

#include <functional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {

TensorPlanner::TensorPlanner(const Layers& layers, const ExpertSplits& splits,
                             const ConvertOptions& options)
    : layers_(layers),
      splits_(splits),
      options_(options),
      names_formats_(options.bits || !options.choices.formats.empty()) {
  for (const Linear& linear : layers.linears) first_linear_.emplace(linear.tensor, &linear);
}

bool TensorPlanner::HasOwnRule(Format format) const {
  return options_.rule != ScaleRule::kOfFormat && format == options_.wishes.format;
}

ScaleRule TensorPlanner::RuleOf(Format format) const {
  if (HasOwnRule(format)) return options_.rule;
  const bool searches =
      format == Format::kNvfp4 || (format == Format::kMxfp4 && layers_.calibration);
  return searches ? ScaleRule::kSearch : BlockFormatOf(format).usual_rule;
}

// Under scales that are powers of two, elements that had such stay as they are, unless they are too
// small. Those of block-FP8 often are such, and lose nothing by this if they are not.
ScaleRule TensorPlanner::RuleFor(const ModelTensor& tensor, Format format) const {
  if (!tensor.quantized || HasOwnRule(format) || !BlockFormatOf(format).has_float_scales())
    return RuleOf(format);
  const Format source = tensor.quantized->format;
  const bool has_exponents =
      BlockFormatOf(source).scale == ScaleType::kE8M0 || source == Format::kFp8Block;
  return has_exponents ? ScaleRule::kCeil : RuleOf(format);
}

void TensorPlanner::AddCalibration(const Linear& linear, WeightOrder& order) const {
  const std::optional<Calibration>& calibration = layers_.calibration;
  if (calibration && order.rule == ScaleRule::kSearch && calibration->Covers(linear.tensor))
    order.column_weights = std::bind_front(&Calibration::ColumnWeights, &*calibration, linear);
  if (const auto scale = layers_.input_scales.find(linear.tensor);
      scale != layers_.input_scales.end())
    order.input_scale = scale->second;
}

absl::StatusOr<Task> TensorPlanner::PlanTensor(const ModelTensor& tensor) const {
  const StoredTensor& stored = tensor.stored;
  const auto fused = splits_.find(stored.name);
  const ExpertSplit* split =
      fused != splits_.end() && fused->second.ok() ? &*fused->second : nullptr;
  const auto first = first_linear_.find(stored.name);
  if (first == first_linear_.end()) return PlanKept(tensor, split, "not a weight matrix");
  const Linear& linear = *first->second;
  if (!linear.quantized()) return PlanKept(tensor, split, linear.skipped);

  const Scheme& scheme = *FindScheme(layers_.audience.dialect, linear.format);
  const bool splits = split != nullptr && layers_.audience.splits_experts;
  const bool turns = split != nullptr && split->transposed;
  if (turns && !splits && scheme.dialect != Dialect::kGptOss)
    return absl::UnimplementedError("its blocks would have to run along its middle axis");
  WeightOrder order = {scheme, RuleFor(tensor, scheme.format), tensor.Values(Dtype::kF32)};
  if (splits) {
    order.values = split->Stack(order.values);
  } else if (turns) {
    order.values =
        tensor.is_turned ? tensor.quantized->Decoded(Dtype::kF32) : Transposed(order.values);
  }
  order.matrices =
      splits ? split->Headers(order.values.type)
             : std::vector<TensorHeader>{{stored.name, order.values.type, order.values.shape}};
  if (scheme.tensor_scale != nullptr) order.scales = layers_.scales.at(stored.name);
  if (tensor.quantized && (!splits || split->interleaved <= 1)) {
    order.turns_stored = turns != tensor.is_turned;
    const bool is_packed = BlockFormatOf(tensor.quantized->format).is_fp4();
    if (!order.turns_stored || !is_packed) order.stored = tensor.quantized;
  }
  AddCalibration(linear, order);

  MXQ_ASSIGN_OR_RETURN(Task task, PlanWeight(stored, order));
  task.reason = split == nullptr ? "Linear"
                : turns          ? "fused experts, K in the middle"
                                 : "fused experts, K last";
  if (tensor.quantized) {
    task.action = Action::kRequantized;
    absl::StrAppend(&task.reason, ", from ", BlockFormatOf(tensor.quantized->format).name);
  }
  if (names_formats_) {
    task.format = linear.format;
    absl::StrAppend(&task.reason, ", in ", NameOf(linear.format));
  }
  return task;
}

std::vector<SharedFile> TensorPlanner::SourcesOf(const ModelTensor& tensor) const {
  std::set files = {tensor.stored.file};
  if (tensor.quantized) {
    for (const StoredTensor* part : tensor.quantized->tensors()) files.insert(part->file);
  }
  if (const auto scales = layers_.scales.find(tensor.stored.name); scales != layers_.scales.end()) {
    for (const auto& scale : scales->second)
      files.insert(scale->files().begin(), scale->files().end());
  }
  if (layers_.calibration) files.insert(layers_.calibration->file());
  return {files.begin(), files.end()};
}

std::string TensorPlanner::SharersOf(const ModelTensor& tensor) const {
  std::string names;
  if (const auto scales = layers_.scales.find(tensor.stored.name); scales != layers_.scales.end()) {
    for (const auto& scale : scales->second) absl::StrAppend(&names, scale->names(), ";");
  }
  if (const auto scale = layers_.input_scales.find(tensor.stored.name);
      scale != layers_.input_scales.end())
    absl::StrAppendFormat(&names, "%a;", scale->second);
  return names;
}

// Once a loader has met experts that are apart in one layer, it expects them so in all.
Task TensorPlanner::PlanKept(const ModelTensor& tensor, const ExpertSplit* split,
                             std::string reason) const {
  const View values = tensor.Values(Dtype::kBf16);
  const bool splits = split != nullptr && layers_.audience.splits_experts;
  Task task = splits ? CopyTask(tensor.stored, split->Stack(values), split->Headers(values.type))
                     : CopyTask(tensor.stored, values, {values});
  if (splits) task.action = Action::kSplit;
  if (tensor.quantized) task.action = Action::kDequantized;
  task.reason = std::move(reason);
  return task;
}

}  // namespace mxq::checkpoint
