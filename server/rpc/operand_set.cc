#include "mxq/server/rpc/operand_set.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/proto/operands.h"

namespace mxq::server {

absl::Status OperandSet::FindInputs(const google::protobuf::Message& request,
                                    std::span<const int> fields, const Payloads& payloads) {
  const std::span<const Operand> inputs = plan_.inputs();
  for (size_t slot = 0; slot < fields.size(); ++slot) {
    const v1::Operand& given = OperandAt(request, fields[slot]);
    Rope content = payloads.Of(given.content());
    const size_t i = std::ranges::find(inputs, slot, &Operand::slot) - inputs.begin();
    if (i == inputs.size()) {
      if (given.has_tensor() || !content.empty()) return UnreadInput(request, fields[slot]);
      continue;
    }
    const Operand& input = inputs[i];
    inline_[i] = std::move(content);
    if (given.has_tensor())
      MXQ_RETURN_IF_ERROR(WithContext(UseResident(i, given.tensor()), input.name));
    MXQ_RETURN_IF_ERROR(input.CheckBytes(inline_[i].size() + resident_[i].info.size_bytes));
  }
  return absl::OkStatus();
}

absl::Status OperandSet::UseResident(size_t input, const std::string& name) {
  MXQ_ASSIGN_OR_RETURN(ResidentTensor tensor, store_.Use(name));
  if (const Meaning wanted(plan_.inputs()[input]); tensor.meaning.value_or(wanted) != wanted) {
    return InvalidArgument("a resident tensor holds %s, but the spec would read it as %s",
                           tensor.meaning->Text(), wanted.Text());
  }
  for (size_t other = 0; other < plan_.inputs().size(); ++other) {
    if (resident_[other].memory == nullptr || resident_[other].device == tensor.device) continue;
    return absl::FailedPreconditionError(
        absl::StrFormat("it is on %s and %s on %s; write both to one device", tensor.info.device,
                        plan_.inputs()[other].name, resident_[other].info.device));
  }
  device_ = tensor.device;
  resident_[input] = std::move(tensor);
  return absl::OkStatus();
}

absl::Status OperandSet::AllocateOutputs(int64_t ttl_seconds) {
  if (device_ == DevicePool::kLeastLoaded) device_ = store_.RoomiestDevice();
  size_t next = plan_.inputs().size();
  for (const Operand& output : plan_.outputs()) {
    MXQ_ASSIGN_OR_RETURN(resident_[next], store_.Allocate(device_, output.bytes(), ttl_seconds));
    resident_[next++].meaning.emplace(output);
  }
  return absl::OkStatus();
}

StagedJob::Resident OperandSet::resident() const {
  StagedJob::Resident memory;
  for (size_t i = 0; i < kMaxOperands; ++i) memory[i] = resident_[i].memory.get();
  return memory;
}

void OperandSet::Stage(const StagedJob& staged) {
  for (size_t i = 0; i < plan_.inputs().size(); ++i) {
    if (!inline_[i].empty()) inline_[i].TakeInto(staged.bytes(i), staged.reuse());
  }
}

}  // namespace mxq::server
