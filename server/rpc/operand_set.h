// Where the parts of a unary call are: in its messages, or in resident tensors.
#pragma once

#include <google/protobuf/message.h>

#include <cstdint>

#include "absl/status/status.h"
#include "mxq/engine/slab_job.h"
#include "mxq/base/rope.h"
#include "mxq/proto/payload_reader.h"
#include "mxq/server/resources/tensor_store.h"

namespace mxq::server {

// It keeps its resident tensors alive, even if they are deleted meanwhile.
class OperandSet {
 public:
  // Checks each input of `request` against `plan`. `payloads` must live until Stage.
  absl::Status FindInputs(const Plan& plan, const google::protobuf::Message& request,
                          const Payloads& payloads, TensorStore& store);

  // Beside any resident inputs.
  absl::Status AllocateOutputs(const Plan& plan, int64_t ttl_seconds, TensorStore& store);

  // That of the resident parts, or else DevicePool::kLeastLoaded.
  int device() const { return device_; }

  ResidentParts resident() const;
  int64_t StagedBytes(const Plan& plan) const;

  // Copies the inline inputs.
  void Stage(const StagedSlab& slab);

  const ResidentTensor& tensor(Part part) const { return resident_[part]; }

 private:
  absl::Status AddResidentInput(const Plan& plan, Part part, ResidentTensor tensor);

  int device_ = DevicePool::kLeastLoaded;
  PerPart<Rope> inline_;
  PerPart<ResidentTensor> resident_;
};

}  // namespace mxq::server
