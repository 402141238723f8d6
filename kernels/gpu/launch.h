// The GPU kernels, for a program with its own device memory and streams.
#pragma once

#include "absl/status/status.h"
#include "mxq/kernels/gpu/codecs.h"
#include "mxq/kernels/gpu/runtime.h"
#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/matmul_plan.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::gpu {

// Enqueues `plan` on `stream`, which belongs to the current device. It allocates no device memory
// and never waits, so it can be captured in a graph. `plan` need not outlive the call; the memory
// in `buffers` must outlive the work.
absl::Status Launch(const Plan& plan, const Buffers& buffers, Stream stream,
                    const Codecs& codecs = {});
absl::Status Launch(const MatmulPlan& plan, const MatmulBuffers& buffers, Stream stream,
                    const Codecs& codecs = {});

inline constexpr int64_t kMaxScratchBytes = 512 << 20;

// What a launch makes use of in MatmulBuffers::scratch, which is often nothing.
int64_t ScratchBytes(const MatmulPlan& plan);
inline int64_t ScratchBytes(const Plan& /*plan*/) { return 0; }

// OK for kSuccess, and otherwise an error that says what failed, and the runtime's reason.
absl::Status ToStatus(Error error, const char* what);

}  // namespace mxq::gpu
