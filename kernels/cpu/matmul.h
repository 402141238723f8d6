// A grouped product as independent tasks, which may run in any order, and at once.
#pragma once

#include <cstdint>

#include "mxq/kernels/plan/matmul_plan.h"

namespace mxq::cpu {

int64_t TaskCount(const MatmulPlan& plan);
void RunTask(const MatmulPlan& plan, const MatmulBuffers& buffers, int64_t task);

}  // namespace mxq::cpu
