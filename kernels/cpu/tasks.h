// A plan as independent tasks, each about as large as a core's cache.
#pragma once

#include <cstdint>
#include <functional>

#include "mxq/kernels/plan/buffers.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::cpu {

struct Tasks {
  int64_t count = 0;
  // Tasks may run in any order, and at once. They leave `buffers.statistics` to the caller.
  std::function<Statistics(int64_t task)> run;
  // What remains once every task has run.
  std::function<Statistics()> finish = [] { return Statistics(); };
  // This many tasks must end before any of the others starts.
  int64_t first_pass = 0;
};

// These read any device groups at once. The plan must outlive its tasks.
Tasks TasksOf(const Plan& plan, const Buffers& buffers);
Tasks TasksOf(const MatmulPlan& plan, const MatmulBuffers& buffers);

// The instruction set that the kernels run with, such as "AVX2".
const char* SimdTargetName();

}  // namespace mxq::cpu
