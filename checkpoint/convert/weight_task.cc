#include "mxq/checkpoint/convert/weight_task.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/strip.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {
namespace {

using Shape = std::vector<int64_t>;
using Scales = std::vector<std::shared_ptr<SharedScale>>;

// There is a group for each matrix of two sizes, or for each tensor scale if those are more.
absl::StatusOr<Plan> PlanOf(const WeightOrder& order) {
  const Shape& shape = order.matrices.front().shape;
  const int64_t matrices = std::ssize(order.matrices) * (shape.size() == 3 ? shape[0] : 1);
  const int64_t groups = std::max(matrices, std::ssize(order.scales));
  const int64_t rows = matrices * shape[shape.size() - 2] / groups;
  return Plan::Create(QuantizeSpec{
      .encoding = {.shape = {groups, rows, shape.back()},
                   .group_rows = std::vector(groups, rows),
                   .format = order.scheme.format},
      .dtype = *AsDtype(order.values.type),
      .rule = order.rule,
      .report_errors = true,
      .tensor_scales = order.scales.empty() ? TensorScales::kFound : TensorScales::kGiven,
      .column_weights = order.column_weights != nullptr});
}

Shape DataShape(const Scheme& scheme, const Plan& plan, Shape shape) {
  shape.back() = plan.cols(Part::kRowwiseData);
  if (scheme.shapes != Scheme::Shapes::kDataInBlocks) return shape;
  shape.back() /= kBytesOfFp4Block;
  shape.push_back(kBytesOfFp4Block);
  return shape;
}

Shape ScalesShape(const Scheme& scheme, const Plan& plan, Shape shape) {
  const int64_t down = CeilDiv(shape[shape.size() - 2], plan.format().block.rows);
  const int64_t across = plan.shape(Part::kRowwiseScales).back();
  Shape last = {down, across};
  if (scheme.shapes == Scheme::Shapes::kSqueezed) last = {down};
  if (scheme.shapes == Scheme::Shapes::kSpread) last = {down, 1, across, 1};
  shape.resize(shape.size() - 2);
  shape.insert(shape.end(), last.begin(), last.end());
  return shape;
}

std::vector<TensorHeader> HeadersOf(const WeightOrder& order, const char* suffix, StoredType type,
                                    const Shape& shape) {
  std::vector<TensorHeader> headers;
  headers.reserve(order.matrices.size());
  for (const TensorHeader& matrix : order.matrices)
    headers.push_back({matrix.name + suffix, type, shape});
  return headers;
}

View ViewOfScales(const Scales& scales, bool inverts) {
  constexpr int64_t kWidth = sizeof(float);
  const auto read = [=](int64_t at, std::span<std::byte> into) {
    for (int64_t i = 0; i < std::ssize(into); i += kWidth) {
      MXQ_ASSIGN_OR_RETURN(const float scale, scales[(at + i) / kWidth]->Get(inverts));
      std::memcpy(&into[i], &scale, kWidth);
    }
    return absl::OkStatus();
  };
  return {{"", StoredType::kF32, {std::ssize(scales)}}, std::ssize(scales) * kWidth, read};
}

absl::StatusOr<bool> CanKeep(const QuantizedWeight& stored, const BlockFormat& format,
                             const Scales& scales) {
  for (const auto& scale : scales) {
    MXQ_ASSIGN_OR_RETURN(const std::optional<float> kept, scale->FindKept());
    if (!kept) return false;
  }
  return stored.Fits(format);
}

// For a task whose outputs are data for each of `count` matrices, and then scales for each.
void KeepIfLossless(const WeightOrder& order, Task& task) {
  BlockFormat format = BlockFormatOf(order.scheme.format);
  if (order.turns_stored) std::swap(format.block.rows, format.block.cols);
  const auto in_order = [turns = order.turns_stored](const View& view) {
    return turns ? Transposed(view) : view;
  };
  task.cut = [stored = *order.stored, format, in_order, scales = order.scales,
              count = order.matrices.size(),
              requantize = std::move(task.cut)](Task& self) -> absl::StatusOr<Steps> {
    MXQ_ASSIGN_OR_RETURN(const bool is_lossless, CanKeep(stored, format, scales));
    if (!is_lossless) return requantize(self);
    self.action = Action::kRescaled;
    const std::span outputs = self.outputs;
    Steps steps = ReadSteps(in_order(stored.FiniteElements()), WriterTo(outputs.first(count)));
    std::ranges::move(
        ReadSteps(in_order(stored.ScalesIn(format)), WriterTo(outputs.subspan(count, count))),
        std::back_inserter(steps));
    return steps;
  };
}

// Likewise, with any tensor scales after those.
absl::Status CheckFiniteInEngines(const Scheme& scheme, const Shape& shape, size_t count,
                                  const Task& task) {
  if (const uint64_t blocks = task.statistics.nonfinite_blocks(); blocks > 0) {
    return InvalidArgument("NaN or Inf in %d of its blocks", blocks);
  }
  for (size_t i = 0; i < count; ++i) {
    QuantizedWeight written = {.format = scheme.format,
                               .shape = shape,
                               .elements = task.outputs[i],
                               .scales = task.outputs[count + i],
                               .block = BlockFormatOf(scheme.format).block,
                               .are_inverted = scheme.inverts_tensor_scale()};
    if (scheme.tensor_scale != nullptr) written.tensor_scales = task.outputs[2 * count + i];
    MXQ_RETURN_IF_ERROR(written.CheckFiniteIn(AsDtype(task.tensor.type).value_or(Dtype::kBf16)));
  }
  return absl::OkStatus();
}

void AddInputScales(const WeightOrder& order, float scale, Task& task) {
  const bool inverts = order.scheme.inverts_tensor_scale();
  std::vector<TensorHeader> headers;
  for (const TensorHeader& matrix : order.matrices) {
    std::string name(absl::StripSuffix(matrix.name, ".weight"));
    name += matrix.name.ends_with(".weight") ? "." : "_";
    headers.push_back(
        {name + order.scheme.input_scale(), StoredType::kF32, inverts ? Shape{1} : Shape()});
  }
  AlsoCopy(ViewOfFloats(std::vector(headers.size(), inverts ? 1 / scale : scale)), headers, task);
}

}  // namespace

absl::StatusOr<Task> PlanWeight(const StoredTensor& source, const WeightOrder& order) {
  const Scheme& scheme = order.scheme;
  const Shape& shape = order.matrices.front().shape;
  MXQ_ASSIGN_OR_RETURN(const Plan plan, PlanOf(order));
  const auto type_of = [&](Part part) { return StoredTypeOf(plan.type(part)); };
  std::map<Part, View> inputs = {{Part::kValues, order.values},
                                 {Part::kTensorScales, ViewOfScales(order.scales, false)}};
  if (order.column_weights) {
    MXQ_ASSIGN_OR_RETURN(inputs[Part::kColumnWeights], order.column_weights(plan.group_count()));
  }
  Task task = PlanTask(
      source, plan, std::move(inputs),
      {{Part::kRowwiseData,
        HeadersOf(order, scheme.data, type_of(Part::kRowwiseData), DataShape(scheme, plan, shape))},
       {Part::kRowwiseScales, HeadersOf(order, scheme.scales, type_of(Part::kRowwiseScales),
                                        ScalesShape(scheme, plan, shape))}});
  if (order.stored) KeepIfLossless(order, task);
  if (scheme.tensor_scale != nullptr) {
    const int64_t each = std::ssize(order.scales) / std::ssize(order.matrices);
    const bool is_scalar = each == 1 && !scheme.inverts_tensor_scale();
    AlsoCopy(
        ViewOfScales(order.scales, scheme.inverts_tensor_scale()),
        HeadersOf(order, scheme.tensor_scale, StoredType::kF32, is_scalar ? Shape() : Shape{each}),
        task);
  }
  if (order.input_scale) AddInputScales(order, *order.input_scale, task);
  task.input_bytes = source.bytes;
  task.finish = std::bind_front(CheckFiniteInEngines, scheme, shape, order.matrices.size());
  return task;
}

}  // namespace mxq::checkpoint
