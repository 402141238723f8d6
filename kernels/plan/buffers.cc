#include "mxq/kernels/plan/buffers.h"

#include "mxq/kernels/plan/common.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/base/status.h"

namespace mxq {
namespace {

absl::Status CheckPart(const Plan& plan, Part part, const void* buffer) {
  int alignment = 1;
  if (part == Part::kValues || part == Part::kActivationInput) {
    alignment = SizeOf(plan.spec().dtype);
  }
  if (part == Part::kDbias) alignment = alignof(float);
  return CheckBuffer(NameOf(part), buffer, plan.bytes(part), alignment);
}

}  // namespace

absl::Status CheckBuffers(const Plan& plan, const Buffers& buffers) {
  for (const Part part : plan.inputs()) {
    MXQ_RETURN_IF_ERROR(CheckPart(plan, part, buffers.inputs[part]));
  }
  for (const Part part : plan.outputs()) {
    MXQ_RETURN_IF_ERROR(CheckPart(plan, part, buffers.outputs[part]));
  }
  if (plan.spec().report_errors || buffers.statistics != nullptr) {
    MXQ_RETURN_IF_ERROR(
        CheckBuffer("statistics", buffers.statistics, sizeof(Statistics), alignof(Statistics)));
  }
  return CheckBuffer("workspace", buffers.workspace, plan.workspace_bytes(), alignof(Group));
}

}  // namespace mxq
