#include "mxq/checkpoint/convert/tensor_planner.h"

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/weight_task.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {
namespace {

// `wanted`, or else that of convert. Under scales that are powers of two, elements that had such
// stay as they are, unless they are too small.
ScaleRule RuleFor(const ModelTensor& tensor, Format format, ScaleRule wanted) {
  const bool has_exponents =
      tensor.quantized && BlockFormatOf(tensor.quantized->format).scale == ScaleType::kE8M0;
  if (wanted == ScaleRule::kOfFormat && has_exponents && BlockFormatOf(format).has_float_scales())
    return ScaleRule::kCeil;
  return RuleOfConversion(format, wanted);
}

}  // namespace

ScaleRule RuleOfConversion(Format format, ScaleRule wanted) {
  if (wanted != ScaleRule::kOfFormat) return wanted;
  return format == Format::kNvfp4 ? ScaleRule::kSearch : BlockFormatOf(format).usual_rule;
}

TensorPlanner::TensorPlanner(std::span<const Linear> linears, const ExpertSplits& splits,
                             const SharedScales& scales, const Audience& audience, ScaleRule rule)
    : splits_(splits), scales_(scales), audience_(audience), rule_(rule) {
  for (const Linear& linear : linears) first_linear_.emplace(linear.tensor, &linear);
}

absl::StatusOr<Task> TensorPlanner::PlanTensor(const ModelTensor& tensor) const {
  const StoredTensor& stored = tensor.stored;
  const auto fused = splits_.find(stored.name);
  const ExpertSplit* split =
      fused != splits_.end() && fused->second.ok() ? &*fused->second : nullptr;
  const auto first = first_linear_.find(stored.name);
  if (first == first_linear_.end()) return PlanKept(tensor, split, "not a weight matrix");
  if (!first->second->quantized()) return PlanKept(tensor, split, first->second->skipped);

  const Scheme& scheme = audience_.scheme;
  const bool splits = split != nullptr && audience_.splits_experts;
  const bool turns = split != nullptr && split->transposed;
  if (turns && !splits && scheme.dialect != Dialect::kGptOss)
    return absl::UnimplementedError("its blocks would have to run along its middle axis");
  WeightOrder order = {scheme, RuleFor(tensor, scheme.format, rule_), tensor.Values(Dtype::kF32)};
  if (splits) {
    order.values = split->Stack(order.values);
  } else if (turns) {
    order.values =
        tensor.is_turned ? tensor.quantized->Decoded(Dtype::kF32) : Transposed(order.values);
  }
  order.matrices =
      splits ? split->Headers(order.values.type)
             : std::vector<TensorHeader>{{stored.name, order.values.type, order.values.shape}};
  if (!scales_.empty()) order.scales = scales_.at(stored.name);
  const bool keeps_order = turns == tensor.is_turned && (!splits || split->interleaved <= 1);
  if (keeps_order) order.stored = tensor.quantized;

  MXQ_ASSIGN_OR_RETURN(Task task, PlanWeight(stored, order));
  task.reason = split == nullptr ? "Linear"
                : turns          ? "fused experts, K in the middle"
                                 : "fused experts, K last";
  if (tensor.quantized) {
    task.action = Action::kRequantized;
    absl::StrAppend(&task.reason, ", from ", BlockFormatOf(tensor.quantized->format).name);
  }
  return task;
}

std::vector<SharedFile> TensorPlanner::SourcesOf(const ModelTensor& tensor) const {
  std::set files = {tensor.stored.file};
  if (tensor.quantized) {
    for (const StoredTensor* part : tensor.quantized->tensors()) files.insert(part->file);
  }
  if (const auto scales = scales_.find(tensor.stored.name); scales != scales_.end()) {
    for (const auto& scale : scales->second)
      files.insert(scale->files().begin(), scale->files().end());
  }
  return {files.begin(), files.end()};
}

std::string TensorPlanner::SharersOf(const ModelTensor& tensor) const {
  std::string names;
  if (const auto scales = scales_.find(tensor.stored.name); scales != scales_.end()) {
    for (const auto& scale : scales->second) absl::StrAppend(&names, scale->names(), ";");
  }
  return names;
}

// Once a loader has met experts that are apart in one layer, it expects them so in all.
Task TensorPlanner::PlanKept(const ModelTensor& tensor, const ExpertSplit* split,
                             std::string reason) const {
  const View values = tensor.Values(Dtype::kBf16);
  const bool splits = split != nullptr && audience_.splits_experts;
  Task task = splits ? CopyTask(tensor.stored, split->Stack(values), split->Headers(values.type))
                     : CopyTask(tensor.stored, values, {values});
  if (splits) task.action = Action::kSplit;
  if (tensor.quantized) task.action = Action::kDequantized;
  task.reason = std::move(reason);
  return task;
}

}  // namespace mxq::checkpoint
