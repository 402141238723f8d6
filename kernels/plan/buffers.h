// The memory that one launch works on.
#pragma once

#include "absl/status/status.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/matmul_plan.h"
#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

// All of it is on the device that runs the plan. A part takes Plan::bytes and is aligned to its
// type; 16 bytes is fastest. Outputs and the workspace may hold anything beforehand.
struct Buffers {
  PerPart<const void*> inputs;
  // With 32x32 blocks, the two directions' data are equal unless one is transposed. They may then
  // be one buffer.
  PerPart<void*> outputs;
  // Plan::workspace_bytes(), aligned to 16. No other launch may use it at the same time.
  void* workspace = nullptr;
  // Quantize adds to these, so zero them first. May be null if the spec asks for no error report.
  Statistics* statistics = nullptr;
  // The values from one row of an input to the next: from its columns up to kMaxRowStride. Zero
  // means that its rows adjoin, as they must in all but values and data that are read.
  PerPart<int64_t> row_strides;

  int64_t RowStride(const Plan& plan, Part input) const {
    return row_strides[input] != 0 ? row_strides[input] : plan.cols(input);
  }
};

// Internal. See WorkspaceLayout.
inline float* GradientSumsOf(const Plan& plan, const Buffers& buffers) {
  void* sums = static_cast<char*>(buffers.workspace) + plan.workspace().gradient_sums;
  return static_cast<float*>(sums);
}

// INVALID_ARGUMENT if a launch has found wrong device groups.
absl::Status CheckDeviceGroups(const Statistics& statistics);

// INVALID_ARGUMENT if a buffer that `plan` needs is null or misaligned, or a stride is wrong.
absl::Status CheckBuffers(const Plan& plan, const Buffers& buffers);
absl::Status CheckBuffers(const MatmulPlan& plan, const MatmulBuffers& buffers);

}  // namespace mxq
