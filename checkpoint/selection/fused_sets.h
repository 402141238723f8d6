// The matrices that an engine treats as one. This goes by all of the family's engines, so that the
// choice of one changes no byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "mxq/checkpoint/selection/linear.h"

namespace mxq::checkpoint {

// What they must have in common. These differ only for experts.
enum class Bond : uint8_t {
  kFormat,      // All of a layer's.
  kInputScale,  // All gates and ups, or all downs.
  kTensorScale  // One gate and its up.
};

// Each of `linears` that is to be quantized is in one set, by its index. Sets and members keep the
// order of `linears`.
using FusedSet = std::vector<size_t>;
std::vector<FusedSet> FindFusedSets(std::span<const Linear> linears, const Family& family,
                                    Bond bond);

}  // namespace mxq::checkpoint
