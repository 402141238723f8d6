// Where the inputs and the product of a matmul are: in its messages, or in resident tensors.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "mxq/engine/memory/staged_job.h"
#include "mxq/base/rope.h"
#include "mxq/server/rpc/request.h"
#include "mxq/server/resources/tensor_store.h"

namespace mxq::server {

// It keeps its resident tensors alive, even if they are deleted meanwhile.
class MatmulOperands {
 public:
  // Checks each input of `request` against `plan`. `request` must live until Stage.
  absl::Status FindInputs(const MatmulPlan& plan, const Request<v1::MatmulRequest>& request,
                          TensorStore& store);

  // Beside any resident inputs.
  absl::Status AllocateProduct(const MatmulPlan& plan, int64_t ttl_seconds, TensorStore& store);

  // That of the resident tensors, or else DevicePool::kLeastLoaded.
  int device() const { return device_; }

  StagedMatmul::Resident resident() const;
  const ResidentTensor& product() const { return product_; }

  // Copies the inline inputs.
  void Stage(const StagedMatmul& staged);

 private:
  absl::Status AddResident(const MatmulPlan& plan, MatmulInput input, const std::string& name,
                           TensorStore& store);

  int device_ = DevicePool::kLeastLoaded;
  PerMatmulInput<Rope> inline_;
  PerMatmulInput<ResidentTensor> resident_;
  ResidentTensor product_;
};

}  // namespace mxq::server
