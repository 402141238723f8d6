// A matmul laid out in staging memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/staging.h"
#include "mxq/base/copy.h"
#include "mxq/kernels/plan/matmul_input.h"

namespace mxq {

class StagedMatmul {
 public:
  // What lives in device memory of its own, and so is not staged. Null for the rest.
  struct Resident {
    PerMatmulInput<const std::byte*> inputs;
    std::byte* product;
  };

  static int64_t BytesFor(const MatmulPlan& plan, const Resident& resident = {});

  // `staging` has been granted BytesFor. It and `plan` must outlive this object and its job.
  StagedMatmul(const MatmulPlan& plan, const StagingPool::Reservation& staging,
               const Resident& resident = {});

  // The host's copies of what is staged. The product is there once the job has run.
  std::span<std::byte> input(MatmulInput input) const;
  std::span<const std::byte> product() const;

  // Of the inputs, by the host's cores.
  Reuse reuse() const { return host_ == device_ ? Reuse::kSoon : Reuse::kNever; }

  // Uploads the inputs, multiplies them and downloads the product.
  Job MakeJob() const;

 private:
  struct Offsets {
    PerMatmulInput<int64_t> inputs;
    int64_t product = 0;
    int64_t workspace = 0;
    int64_t end = 0;
  };

  static Offsets LayOut(const MatmulPlan& plan, const Resident& resident);

  const MatmulPlan& plan_;
  const Resident resident_;
  const Offsets offsets_;
  std::byte* const host_;
  std::byte* const device_;
};

}  // namespace mxq
