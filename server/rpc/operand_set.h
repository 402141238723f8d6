// Where the operands of a unary call are: in its messages, or in resident tensors.
#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "mxq/base/rope.h"
#include "mxq/engine/memory/staged_job.h"
#include "mxq/proto/payload_reader.h"
#include "mxq/server/resources/tensor_store.h"

namespace mxq::server {

// It keeps its resident tensors alive, even if they are deleted meanwhile.
class OperandSet {
 public:
  OperandSet(const AnyPlan& plan, TensorStore& store) : plan_(plan), store_(store) {}

  const AnyPlan& plan() const { return plan_; }

  // Checks the inputs in these `fields` of `request`. `payloads` must live until Stage.
  absl::Status FindInputs(const google::protobuf::Message& request, std::span<const int> fields,
                          const Payloads& payloads);

  // Beside any resident inputs.
  absl::Status AllocateOutputs(int64_t ttl_seconds);

  // That of the resident operands, or else DevicePool::kLeastLoaded.
  int device() const { return device_; }

  StagedJob::Resident resident() const;
  const ResidentTensor& tensor(size_t operand) const { return resident_[operand]; }

  // Copies the inline inputs.
  void Stage(const StagedJob& staged);

 private:
  absl::Status UseResident(size_t input, const std::string& name);

  const AnyPlan plan_;
  TensorStore& store_;
  int device_ = DevicePool::kLeastLoaded;
  PerOperand<Rope> inline_;
  PerOperand<ResidentTensor> resident_;
};

}  // namespace mxq::server
