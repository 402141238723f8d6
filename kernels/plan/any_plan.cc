#include "mxq/kernels/plan/any_plan.h"

namespace mxq {

AnyPlan::AnyPlan(const Plan& plan)
    : plan_(&plan),
      input_count_(plan.inputs().size()),
      workspace_bytes_(plan.workspace_bytes()),
      has_statistics_(plan.operation() == Operation::kQuantize) {
  for (const Part part : plan.inputs()) operands_[count_++] = OperandOf(plan, part);
  for (const Part part : plan.outputs()) operands_[count_++] = OperandOf(plan, part);
}

AnyPlan::AnyPlan(const MatmulPlan& plan)
    : plan_(&plan),
      input_count_(kMatmulInputs.size()),
      workspace_bytes_(plan.workspace_bytes()),
      multiply_adds_(plan.multiply_adds()) {
  for (const MatmulInput input : kMatmulInputs) operands_[count_++] = OperandOf(plan, input);
  operands_[count_++] = ProductOf(plan);
}

int64_t AnyPlan::BytesOf(std::span<const Operand> operands) {
  int64_t bytes = 0;
  for (const Operand& operand : operands) bytes += operand.bytes();
  return bytes;
}

Buffers AnyPlan::Bind(const Plan& plan, const AnyBuffers& buffers) {
  Buffers bound = {.workspace = buffers.workspace, .statistics = buffers.statistics};
  size_t next = 0;
  for (const Part part : plan.inputs()) {
    bound.row_strides[part] = buffers.row_strides[next];
    bound.inputs[part] = buffers.operands[next++];
  }
  for (const Part part : plan.outputs()) bound.outputs[part] = buffers.operands[next++];
  return bound;
}

MatmulBuffers AnyPlan::Bind(const MatmulPlan& /*plan*/, const AnyBuffers& buffers) {
  const PerOperand<void*>& at = buffers.operands;
  return {.a = {at[0], at[1], buffers.row_strides[0]},
          .b = {at[2], at[3], buffers.row_strides[2]},
          .product = at[4],
          .workspace = buffers.workspace};
}

}  // namespace mxq
