// One launch on a device, watched for stray and missing writes.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"
#include "mxq/tests/harness/inputs.h"

namespace mxq::test {

struct Result {
  Parts parts;
  Statistics statistics;
};

// Outputs and the workspace start as 0xFF between guards, and a changed guard is an error. Inputs
// end where their allocations do, for compute-sanitizer. Each part starts `misalign` items in.
absl::StatusOr<Result> GuardedRun(Device& device, const Plan& plan, const Parts& inputs,
                                  int misalign = 0);

// Likewise, for the product.
absl::StatusOr<Bytes> GuardedRun(Device& device, const MatmulPlan& plan, const Parts& a,
                                 const Parts& b, int misalign = 0);

}  // namespace mxq::test
