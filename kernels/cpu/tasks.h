// A plan as independent tasks, each about as large as a core's cache.
#pragma once

#include <cstdint>

#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::cpu {

int64_t TaskCount(const Plan& plan);
int64_t TaskCount(const MatmulPlan& plan);

// Tasks may run in any order, and at once. They leave `buffers.statistics` to the caller.
Statistics RunTask(const Plan& plan, const Buffers& buffers, int64_t task);
Statistics RunTask(const MatmulPlan& plan, const MatmulBuffers& buffers, int64_t task);

// What remains once every task has run.
void FinishTasks(const Plan& plan, const Buffers& buffers);
inline void FinishTasks(const MatmulPlan& /*plan*/, const MatmulBuffers& /*buffers*/) {}

// The instruction set that the kernels run with, such as "AVX2".
const char* SimdTargetName();

}  // namespace mxq::cpu
