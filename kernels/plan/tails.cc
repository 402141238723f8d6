#include "mxq/kernels/plan/tails.h"

#include <algorithm>

namespace mxq {
namespace {

Tail TailOf(const Plan& plan, Part part, void* output) {
  const Encoding& encoding = plan.encoding();
  const int64_t step =
      std::max<int64_t>(PaddingOf(encoding.scale_layout), plan.format().block.rows);
  Tail tail = {.output = static_cast<uint8_t*>(output), .runs = 1, .run_bytes = plan.bytes(part)};
  if (part == Part::kColwiseData && encoding.transpose_colwise) {
    tail = {.output = tail.output, .runs = plan.cols(), .run_bytes = plan.rows(), .per_row = 1};
  } else if (part == Part::kColwiseScales) {
    tail.per_block_row = ScaleGrid::Colwise(encoding.scale_layout, 0, plan.cols()).lines();
  } else if (part == Part::kRowwiseScales && step > 1) {
    tail.per_band = plan.GroupBytes(part, step) / (step / kBandRows);
  } else {
    tail.per_row = plan.GroupBytes(part, /*rows=*/1);
  }
  return tail;
}

}  // namespace

Tails TailsOf(const Plan& plan, const Buffers& buffers) {
  Tails tails = {};
  if (!plan.has_device_groups()) return tails;
  for (Tail* next = tails.of; const Part part : plan.outputs()) {
    if (!IsOfGroups(part)) *next++ = TailOf(plan, part, buffers.outputs[part]);
  }
  return tails;
}

Tails TailsOf(const MatmulPlan& plan, const MatmulBuffers& buffers) {
  if (!plan.has_device_groups() || plan.direction() == Direction::kColwise) return {};
  return {{TailOf(plan.product(), Part::kValues, buffers.product)}};
}

GroupNumbers NumbersOf(const Plan& plan, const void* numbers) {
  const DeviceGroups& groups = plan.encoding().device_groups;
  return {plan.has_device_groups() ? numbers : nullptr, groups.type, groups.are_ends};
}

}  // namespace mxq
