#include "mxq/kernels/plan/any_plan.h"

namespace mxq {

AnyPlan::AnyPlan(const Plan& plan)
    : plan_(&plan),
      input_count_(plan.inputs().size()),
      workspace_bytes_(plan.workspace_bytes()),
      format_(plan.encoding().format),
      has_statistics_(plan.operation() == Operation::kQuantize || plan.has_device_groups()) {
  for (const Part part : plan.inputs()) operands_[count_++] = OperandOf(plan, part);
  for (const Part part : plan.outputs()) operands_[count_++] = OperandOf(plan, part);
}

AnyPlan::AnyPlan(const MatmulPlan& plan)
    : plan_(&plan),
      input_count_(plan.inputs().size()),
      workspace_bytes_(plan.workspace_bytes()),
      format_(plan.b().encoding().format),
      has_statistics_(plan.has_device_groups()),
      multiply_adds_(plan.multiply_adds()) {
  for (const MatmulInput input : plan.inputs()) operands_[count_++] = OperandOf(plan, input);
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

MatmulBuffers AnyPlan::Bind(const MatmulPlan& plan, const AnyBuffers& buffers) {
  PerMatmulInput<void*> at;
  PerMatmulInput<int64_t> strides;
  size_t next = 0;
  for (const MatmulInput input : plan.inputs()) {
    strides[input] = buffers.row_strides[next];
    at[input] = buffers.operands[next++];
  }
  return {.a = {at.a_data, at.a_scales, strides.a_data},
          .b = {at.b_data, at.b_scales, strides.b_data, at.b_tensor_scales},
          .product = buffers.operands[next],
          .workspace = buffers.workspace,
          .groups = at.groups,
          .statistics = buffers.statistics,
          .scratch = buffers.scratch};
}

}  // namespace mxq
