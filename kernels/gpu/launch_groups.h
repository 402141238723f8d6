// What every launch does with its groups. Not installed.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/kernels.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::gpu {

// In `memory`, which has kTableBytesPerGroup for each of the plan's groups and for one more.
GroupTable TableIn(void* memory, const Plan& plan);

// The units of all groups. With device groups, the most that there can be.
int64_t MostUnits(const Plan& plan, const Cut& cut);

}  // namespace mxq::gpu
