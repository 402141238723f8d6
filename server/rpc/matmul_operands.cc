#include "mxq/server/rpc/matmul_operands.h"

#include <utility>

#include "mxq/kernels/plan/matmul_parts.h"
#include "mxq/base/status.h"
#include "mxq/proto/operands.h"

namespace mxq::server {

absl::Status MatmulOperands::FindInputs(const MatmulPlan& plan,
                                        const Request<v1::MatmulRequest>& request,
                                        TensorStore& store) {
  for (const MatmulInput input : kMatmulInputs) {
    const v1::Operand& operand = OperandOf(request.fields, input);
    if (operand.has_tensor()) {
      MXQ_RETURN_IF_ERROR(
          WithContext(AddResident(plan, input, operand.tensor(), store), FieldName(input)));
    } else {
      inline_[input] = request.payloads.Of(operand.content());
      MXQ_RETURN_IF_ERROR(CheckBytes(plan, input, inline_[input].size()));
    }
  }
  return absl::OkStatus();
}

absl::Status MatmulOperands::AddResident(const MatmulPlan& plan, MatmulInput input,
                                         const std::string& name, TensorStore& store) {
  MXQ_ASSIGN_OR_RETURN(ResidentTensor tensor, store.Use(name));
  MXQ_RETURN_IF_ERROR(CheckHolds(tensor, OperandOf(plan, input).parts(), PartOf(plan, input)));
  for (const MatmulInput other : kMatmulInputs) {
    if (resident_[other].memory == nullptr || resident_[other].device == tensor.device) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("it is on %s and %s on %s; write both to one device", tensor.info.device,
                        FieldName(other), resident_[other].info.device));
  }
  device_ = tensor.device;
  resident_[input] = std::move(tensor);
  return absl::OkStatus();
}

absl::Status MatmulOperands::AllocateProduct(const MatmulPlan& plan, int64_t ttl_seconds,
                                             TensorStore& store) {
  if (device_ == DevicePool::kLeastLoaded) device_ = store.RoomiestDevice();
  MXQ_ASSIGN_OR_RETURN(product_, store.Allocate(device_, plan.product_bytes(), ttl_seconds));
  product_.meaning = MeaningOf(plan.dtype());
  return absl::OkStatus();
}

StagedMatmul::Resident MatmulOperands::resident() const {
  StagedMatmul::Resident resident = {.product = product_.memory.get()};
  for (const MatmulInput input : kMatmulInputs) {
    resident.inputs[input] = resident_[input].memory.get();
  }
  return resident;
}

void MatmulOperands::Stage(const StagedMatmul& staged) {
  for (const MatmulInput input : kMatmulInputs) {
    if (!inline_[input].empty()) inline_[input].TakeInto(staged.input(input), staged.reuse());
  }
}

}  // namespace mxq::server
