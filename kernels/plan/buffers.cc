#include "mxq/kernels/plan/buffers.h"

#include "mxq/base/status.h"
#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/operand.h"

namespace mxq {
namespace {

absl::Status CheckRowStride(const Operand& input, int64_t stride) {
  if (stride == 0) return absl::OkStatus();
  if (!IsMatrix(input.part)) return InvalidArgument("%s can have no row stride", input.name);
  const int64_t cols = input.tensor->cols(input.part);
  if (stride >= cols && stride <= kMaxRowStride) return absl::OkStatus();
  return InvalidArgument("%s has a row stride of %d; expected 0, or %d to %d", input.name, stride,
                         cols, kMaxRowStride);
}

}  // namespace

absl::Status CheckDeviceGroups(const Statistics& statistics) {
  if (statistics.wrong_groups == 0) return absl::OkStatus();
  return InvalidArgument(
      "%d of the groups have fewer than no rows, or end past the tensor's last row",
      statistics.wrong_groups);
}

absl::Status CheckBuffers(const Plan& plan, const Buffers& buffers) {
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(OperandOf(plan, part).CheckBuffer(buffers.inputs[part]));
    MXQ_RETURN_IF_ERROR(CheckRowStride(OperandOf(plan, part), buffers.row_strides[part]));
  }
  for (const Part part : plan.outputs()) {
    MXQ_RETURN_IF_ERROR(OperandOf(plan, part).CheckBuffer(buffers.outputs[part]));
  }
  if (plan.spec().report_errors || buffers.statistics != nullptr) {
    MXQ_RETURN_IF_ERROR(
        CheckBuffer("statistics", buffers.statistics, sizeof(Statistics), alignof(Statistics)));
  }
  return CheckBuffer("workspace", buffers.workspace, plan.workspace_bytes(), alignof(Group));
}

absl::Status CheckBuffers(const MatmulPlan& plan, const MatmulBuffers& buffers) {
  const PerMatmulInput<const void*> inputs = {buffers.a.data, buffers.a.scales,
                                              buffers.b.data, buffers.b.scales,
                                              buffers.groups, buffers.b.tensor_scales};
  for (const MatmulInput input : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(OperandOf(plan, input).CheckBuffer(inputs[input]));
  }
  MXQ_RETURN_IF_ERROR(CheckRowStride(OperandOf(plan, MatmulInput::kAData), buffers.a.row_stride));
  MXQ_RETURN_IF_ERROR(CheckRowStride(OperandOf(plan, MatmulInput::kBData), buffers.b.row_stride));
  if (buffers.scratch != nullptr) {
    MXQ_RETURN_IF_ERROR(CheckBuffer("scratch", buffers.scratch, /*bytes=*/1, alignof(Group)));
  }
  MXQ_RETURN_IF_ERROR(ProductOf(plan).CheckBuffer(buffers.product));
  return CheckBuffer("workspace", buffers.workspace, plan.workspace_bytes(), alignof(Group));
}

}  // namespace mxq
