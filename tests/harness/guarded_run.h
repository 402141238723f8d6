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

// How a run's buffers lie in memory.
struct Skew {
  int misalign = 0;  // Each part starts this many items in.
  int row_gap = 0;   // Each row of values or data that is read has this many NaNs after it.
};

// Outputs and the workspace start as 0xFF between guards, and a changed guard is an error. Inputs
// end where their allocations do, for compute-sanitizer.
absl::StatusOr<Result> GuardedRun(Device& device, const Plan& plan, const Parts& inputs,
                                  Skew skew = {});

// Likewise, for the product.
absl::StatusOr<Bytes> GuardedRun(Device& device, const MatmulPlan& plan, const Parts& a,
                                 const Parts& b, Skew skew = {});

}  // namespace mxq::test
