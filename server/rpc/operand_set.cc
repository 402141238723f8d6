#include "mxq/server/rpc/operand_set.h"

#include <string>
#include <utility>

#include "mxq/kernels/plan/names.h"
#include "mxq/base/status.h"
#include "mxq/proto/operands.h"

namespace mxq::server {

absl::Status OperandSet::FindInputs(const Plan& plan, const google::protobuf::Message& request,
                                    const Payloads& payloads, TensorStore& store) {
  for (const Part part : {plan.inputs().front(), plan.second_input()}) {
    const v1::Operand& operand = OperandOf(request, part);
    if (operand.has_tensor()) {
      MXQ_ASSIGN_OR_RETURN(ResidentTensor tensor, store.Use(operand.tensor()));
      MXQ_RETURN_IF_ERROR(AddResidentInput(plan, part, std::move(tensor)));
    } else {
      inline_[part] = payloads.Of(operand.content());
      MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, inline_[part].size()));
    }
  }
  return absl::OkStatus();
}

absl::Status OperandSet::AddResidentInput(const Plan& plan, Part part, ResidentTensor tensor) {
  MXQ_RETURN_IF_ERROR(CheckHolds(tensor, plan, part));
  if (device_ != DevicePool::kLeastLoaded && device_ != tensor.device) {
    const Part first = plan.inputs().front();
    return absl::FailedPreconditionError(
        absl::StrFormat("%s is on %s and %s on %s; write both to one device", NameOf(first),
                        resident_[first].info.device, NameOf(part), tensor.info.device));
  }
  device_ = tensor.device;
  resident_[part] = std::move(tensor);
  return absl::OkStatus();
}

absl::Status OperandSet::AllocateOutputs(const Plan& plan, int64_t ttl_seconds,
                                         TensorStore& store) {
  if (device_ == DevicePool::kLeastLoaded) device_ = store.RoomiestDevice();
  for (const Part part : plan.outputs()) {
    MXQ_ASSIGN_OR_RETURN(resident_[part], store.Allocate(device_, plan.bytes(part), ttl_seconds));
    resident_[part].meaning = MeaningOf(plan, part);
  }
  return absl::OkStatus();
}

ResidentParts OperandSet::resident() const {
  ResidentParts parts;
  for (const Part part : kAllParts) parts[part] = resident_[part].memory.get();
  return parts;
}

int64_t OperandSet::StagedBytes(const Plan& plan) const {
  int64_t bytes = plan.total_bytes();
  for (const Part part : kAllParts) bytes -= resident_[part].info.size_bytes;
  return bytes;
}

void OperandSet::Stage(const StagedSlab& slab) {
  for (const Part part : kAllParts) {
    if (!inline_[part].empty()) inline_[part].TakeInto(slab.bytes(part), slab.reuse());
  }
}

}  // namespace mxq::server
