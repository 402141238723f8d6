#include "mxq/client/checkpoint/task.h"

#include <utility>

namespace mxq::checkpoint {
namespace {

std::vector<int64_t> ShapeOfScales(const Plan& plan, Part part) {
  const Encoding& encoding = plan.encoding();
  if (encoding.scale_layout != ScaleLayout::kCompact) return {plan.bytes(part)};
  if (part == Part::kRowwiseScales) {
    std::vector<int64_t> shape = encoding.shape;
    shape.back() = ScaleGrid::Rowwise(encoding.scale_layout, plan.rows(), plan.cols()).blocks();
    return shape;
  }
  int64_t blocks = 0;
  for (const int64_t rows : encoding.group_rows) {
    blocks += ScaleGrid::Colwise(encoding.scale_layout, rows, plan.cols()).blocks();
  }
  return {blocks, plan.cols()};
}

}  // namespace

Task Task::Copy(const StoredTensor& tensor, std::string reason) {
  return {.name = tensor.name,
          .copy_reason = std::move(reason),
          .inputs = {{Part::kValues, tensor}},
          .outputs = {{Part::kValues, tensor}}};
}

int64_t Task::input_bytes() const {
  return plan ? plan->input_bytes() : inputs.at(Part::kValues).bytes;
}

int64_t Task::output_bytes() const { return plan ? plan->output_bytes() : input_bytes(); }

int64_t FileJob::input_bytes() const {
  int64_t bytes = 0;
  for (const Task& task : tasks) bytes += task.input_bytes();
  return bytes;
}

TensorHeader HeaderOfPart(const Plan& plan, Part part, std::string name) {
  const Encoding& encoding = plan.encoding();
  switch (part) {
    case Part::kRowwiseData:
    case Part::kColwiseData:
      return {std::move(name), StoredTypeOf(encoding.element), encoding.shape};
    case Part::kRowwiseScales:
    case Part::kColwiseScales:
      // Not F8_E8M0: engines load that without complaint, and then misread it.
      return {std::move(name), StoredType::kU8, ShapeOfScales(plan, part)};
    case Part::kDbias:
      return {std::move(name), StoredType::kF32, {std::ssize(encoding.group_rows), plan.cols()}};
    case Part::kValues:
    case Part::kActivationInput:
      break;
  }
  return {std::move(name), StoredTypeOf(plan.spec().dtype), encoding.shape};
}

}  // namespace mxq::checkpoint
