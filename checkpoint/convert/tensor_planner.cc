#include "mxq/checkpoint/convert/tensor_planner.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {
namespace {

// For a task that has written matrices, and after them the scales of each.
absl::Status CheckFiniteInEngines(const Task& task) {
  if (const uint64_t blocks = task.statistics.nonfinite_blocks(); blocks > 0) {
    return InvalidArgument("NaN or Inf in %d of its blocks", blocks);
  }
  const Dtype dtype = AsDtype(task.tensor.type).value_or(Dtype::kBf16);
  const size_t matrices = task.outputs.size() / 2;
  for (size_t i = 0; i < matrices; ++i) {
    MXQ_RETURN_IF_ERROR(CheckFiniteIn(dtype, task.outputs[i], task.outputs[matrices + i]));
  }
  return absl::OkStatus();
}

// One grouped call, with a group for each of `matrices`, which `values` holds one after the other.
absl::StatusOr<Task> PlanMatrices(const StoredTensor& tensor, const View& values,
                                  const std::vector<TensorHeader>& matrices, ScaleRule rule,
                                  Dialect dialect) {
  std::vector<int64_t> shape = matrices.front().shape;  // Experts that stay fused have three sizes.
  const int64_t cols = shape.back();
  const int64_t rows = shape.size() == 3 ? shape[0] * shape[1] : shape[0];
  const Encoding encoding = {.shape = {std::ssize(matrices), rows, cols},
                             .group_rows = std::vector(matrices.size(), rows),
                             .element = kDialectElement};
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(QuantizeSpec{.encoding = encoding,
                                                                  .dtype = *AsDtype(values.type),
                                                                  .rule = rule,
                                                                  .report_errors = true}));
  shape.back() = plan.shape(Part::kRowwiseScales).back();
  std::vector<TensorHeader> scales;
  scales.reserve(matrices.size());
  for (const TensorHeader& matrix : matrices) {
    scales.push_back(
        {matrix.name + ScalesSuffixOf(dialect), StoredTypeOf(kDialectFormat.scale), shape});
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
    std::ranges::move(
        ReadSteps(RepeatedExponents(outputs.back(), scales), WriterTo(outputs.last(1))),
        std::back_inserter(steps));
    return steps;
  };
}

}  // namespace

TensorPlanner::TensorPlanner(std::span<const Linear> linears, const ExpertSplits& splits,
                             const Audience& audience, ScaleRule rule)
    : splits_(splits), audience_(audience), rule_(rule) {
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

  const StoredType elements = StoredTypeOf(kDialectElement);
  View values = tensor.Values(Dtype::kF32);
  std::vector<TensorHeader> matrices = {{stored.name, elements, stored.shape}};
  if (split != nullptr && audience_.splits_experts) {
    values = split->Stack(values);
    matrices = split->Headers(elements);
  } else if (split != nullptr && split->transposed) {
    return absl::UnimplementedError("its blocks would have to run along its middle axis");
  }
  MXQ_ASSIGN_OR_RETURN(Task task, PlanMatrices(stored, values, matrices, rule_, audience_.dialect));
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

// Once a loader has met experts that are apart in one layer, it expects them so in all.
Task TensorPlanner::PlanKept(const ModelTensor& tensor, const ExpertSplit* split,
                             std::string reason) const {
  const View values = tensor.Values(Dtype::kBf16);
  const bool splits = split != nullptr && audience_.splits_experts;
  Task task = splits ? CopyTask(tensor.stored, split->Stack(values), split->Headers(values.type))
                     : CopyTask(tensor.stored, values, {values});
  if (splits) task.action = Action::kSplit;
  if (tensor.scales) task.action = Action::kDequantized;
  task.reason = std::move(reason);
  return task;
}

}  // namespace mxq::checkpoint
