// The outputs of a launch whose ends depend on device groups. Not installed.
#pragma once

#include "mxq/kernels/format/tail.h"
#include "mxq/kernels/plan/buffers.h"

namespace mxq {

// Both are empty for a plan without device groups.
Tails TailsOf(const Plan& plan, const Buffers& buffers);
Tails TailsOf(const MatmulPlan& plan, const MatmulBuffers& buffers);

// How to read `numbers`, which are the plan's input Part::kGroups.
GroupNumbers NumbersOf(const Plan& plan, const void* numbers);

}  // namespace mxq
