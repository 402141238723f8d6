#include "mxq/client/checkpoint/convert/tensor_planner.h"

#include <algorithm>
#include <utility>

#include "mxq/client/checkpoint/convert/module_names.h"
#include "mxq/client/checkpoint/convert/overflow.h"
#include "mxq/client/checkpoint/transfer.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

std::string ModuleOf(std::string name) {
  if (name.ends_with(kWeightSuffix)) name.resize(name.size() - kWeightSuffix.size());
  return name;
}

// One grouped call, with a group for each of `matrices`, which `values` holds one after the other.
absl::StatusOr<Task> PlanMatrices(const StoredTensor& tensor, const View& values,
                                  const std::vector<TensorHeader>& matrices, ScaleRule rule,
                                  Dialect dialect) {
  const int64_t rows = matrices.front().shape[0];
  const int64_t cols = matrices.front().shape[1];
  const Encoding encoding = {.shape = {std::ssize(matrices), rows, cols},
                             .group_rows = std::vector(matrices.size(), rows)};
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(QuantizeSpec{.encoding = encoding,
                                                                  .dtype = *AsDtype(values.type),
                                                                  .rule = rule,
                                                                  .report_errors = true}));
  std::vector<TensorHeader> scales;
  scales.reserve(matrices.size());
  for (const TensorHeader& matrix : matrices) {
    // Not F8_E8M0: engines load that without complaint, and then misread it.
    scales.push_back(
        {matrix.name + ScalesSuffixOf(dialect), StoredType::kU8, {rows, cols / kBlockSize}});
  }
  Task task = PlanTask(tensor, plan, {{Part::kValues, values}},
                       {{Part::kRowwiseData, matrices}, {Part::kRowwiseScales, scales}});
  task.input_bytes = tensor.bytes;
  task.finish = CheckFiniteInEngines;
  return task;
}

// Makes the task keep the elements instead, if the scales turn out to allow it.
void RescaleIfLossless(const StoredTensor& elements, const BlockScales& scales, Task& task) {
  task.cut = [=, requantize = std::move(task.cut)](Task& self) -> absl::StatusOr<Steps> {
    MXQ_ASSIGN_OR_RETURN(const bool lossless, FitMxfp8(scales));
    if (!lossless) return requantize(self);
    self.action = Action::kRescaled;
    const std::span outputs = self.outputs;
    Steps steps = ReadSteps(FiniteElements(elements), WriterTo(outputs.first(1)));
    std::ranges::move(ReadSteps(RepeatedExponents(elements, scales), WriterTo(outputs.last(1))),
                      std::back_inserter(steps));
    return steps;
  };
}

}  // namespace

TensorPlanner::TensorPlanner(const ModelTensors& tensors, const ModelConfig& config,
                             Choices choices) {
  for (const auto& [name, tensor] : tensors) {
    const size_t first = linears_.size();
    AddLinears(tensor, tensors, config);
    if (linears_.size() > first) first_linear_[name] = first;
  }
  warnings_ = Select(linears_, config, std::move(choices));
  quantizes_fused_experts_ = std::ranges::any_of(linears_, [&](const Linear& linear) {
    return linear.quantized() && splits_.contains(linear.tensor);
  });
}

void TensorPlanner::AddLinears(const ModelTensor& tensor, const ModelTensors& tensors,
                               const ModelConfig& config) {
  const StoredTensor& stored = tensor.stored;
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape) {
    if (shape.size() != 2) return;
    linears_.push_back({.module = ModuleOf(name),
                        .tensor = stored.name,
                        .rows = shape[0],
                        .cols = shape[1],
                        .is_float = tensor.scales || AsDtype(stored.type)});
  };
  if (IsFusedExperts(stored, config)) {
    const auto& split = splits_[stored.name] = SplitExperts(stored, tensors, config);
    if (split.ok()) {
      for (const std::string& name : split->names) add(name, split->shape);
    } else {
      // A stand-in that only a rule or the user can skip.
      linears_.push_back({.module = ModuleOf(stored.name), .tensor = stored.name, .rows = -1});
    }
  } else if (stored.name.ends_with(kWeightSuffix)) {
    add(stored.name, stored.shape);
  }
}

absl::StatusOr<Task> TensorPlanner::PlanTensor(const ModelTensor& tensor, ScaleRule rule,
                                               Dialect dialect) const {
  const StoredTensor& stored = tensor.stored;
  const auto fused = splits_.find(stored.name);
  const ExpertSplit* split =
      fused != splits_.end() && fused->second.ok() ? &*fused->second : nullptr;
  const auto first = first_linear_.find(stored.name);
  if (first == first_linear_.end()) return PlanKept(tensor, split, "not a weight matrix");
  if (const Linear& linear = linears_[first->second]; !linear.quantized()) {
    return PlanKept(tensor, split, linear.skipped);
  }
  if (fused != splits_.end() && split == nullptr) {
    return absl::UnimplementedError(absl::StrFormat(
        "it holds fused experts (%s) in a layout that is not known: %s; --skip would copy it",
        stored.TypeAndShape(), fused->second.status().message()));
  }

  const View values = tensor.Values(Dtype::kF32);
  const std::vector<TensorHeader> matrices =
      split != nullptr
          ? split->Headers(StoredType::kF8E4M3)
          : std::vector<TensorHeader>{{stored.name, StoredType::kF8E4M3, stored.shape}};
  MXQ_ASSIGN_OR_RETURN(
      Task task, PlanMatrices(stored, split != nullptr ? split->Stack(values) : values, matrices,
                              rule, dialect));
  task.reason = split == nullptr    ? "Linear"
                : split->transposed ? "fused experts, K in the middle"
                                    : "fused experts, K last";
  if (tensor.scales) {
    task.action = Action::kRequantized;
    task.reason += ", from block-FP8";
    if (split == nullptr) RescaleIfLossless(stored, *tensor.scales, task);
  }
  return task;
}

// Once a loader has met fused experts in one layer, it expects them in all. The modules that rules
// skip, such as `mtp`, have loaders of their own.
Task TensorPlanner::PlanKept(const ModelTensor& tensor, const ExpertSplit* split,
                             std::string reason) const {
  const View values = tensor.Values(Dtype::kBf16);
  const bool splits = split != nullptr && (split->required || quantizes_fused_experts_) &&
                      RuleFor(tensor.stored.name) == nullptr;
  Task task = splits ? CopyTask(tensor.stored, split->Stack(values), split->Headers(values.type))
                     : CopyTask(tensor.stored, values, {values});
  if (splits) task.action = Action::kSplit;
  if (tensor.scales) task.action = Action::kDequantized;
  task.reason = std::move(reason);
  return task;
}

}  // namespace mxq::checkpoint
