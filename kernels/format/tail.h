// The end of an output that device groups leave unused, and that is therefore set to zero.
#pragma once

#include <cstdint>

#include "mxq/kernels/format/group.h"

namespace mxq {

// An output is `runs` runs of `run_bytes`, of each of which the groups use the start.
struct Tail {
  uint8_t* output;
  int64_t runs;
  int64_t run_bytes;
  // What they use for each of these.
  int64_t per_row;
  int64_t per_band;
  int64_t per_block_row;

  // `past` is a group that would come after the last.
  MXQ_HOST_DEVICE constexpr int64_t Start(const Group& past) const {
    return past.first_row * per_row + past.first_band * per_band +
           past.first_block_row * per_block_row;
  }
};

// Those that a launch lacks have no runs.
struct Tails {
  Tail of[5];
};

}  // namespace mxq
