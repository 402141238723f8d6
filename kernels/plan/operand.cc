#include "mxq/kernels/plan/operand.h"

#include <climits>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {

absl::Status Operand::CheckBytes(int64_t actual) const {
  if (actual == bytes()) return absl::OkStatus();
  return InvalidArgument("got %d bytes of %s, but this call on shape %s takes %d", actual, name,
                         ShapeText(tensor->encoding().shape), bytes());
}

absl::Status Operand::CheckBuffer(const void* buffer) const {
  return mxq::CheckBuffer(name, buffer, bytes(), CeilDiv(tensor->value_bits(part), CHAR_BIT));
}

Operand OperandOf(const Plan& plan, Part part) {
  // Only the last four can come after one that the plan lacks.
  const size_t of_scales = plan.operation() == Operation::kQuantize ? 3 : 2;
  size_t slot = part == plan.inputs().front() ? 0 : 1;
  if (part == Part::kRowWeights) slot = 2;
  if (part == Part::kTensorScales) slot = of_scales;
  if (part == Part::kGroups) slot = of_scales + 1;
  if (part == Part::kColumnWeights) slot = of_scales + 2;
  return {NameOf(part), &plan, part, slot};
}

Operand OperandOf(const MatmulPlan& plan, MatmulInput input) {
  const OperandPlan& a = plan.a();
  const OperandPlan& b = plan.b();
  Operand operand =
      PerMatmulInput<Operand>{{"a_data", &a.parts(), a.data_part()},
                              {"a_scales", &a.parts(), a.scales_part()},
                              {"b_data", &b.parts(), b.data_part()},
                              {"b_scales", &b.parts(), b.scales_part()},
                              {"groups", &a.parts(), Part::kGroups},
                              {"b_tensor_scales", &b.parts(), Part::kTensorScales}}[input];
  operand.slot = static_cast<size_t>(input);
  return operand;
}

Operand ProductOf(const MatmulPlan& plan) { return {"product", &plan.product(), Part::kValues}; }

}  // namespace mxq
