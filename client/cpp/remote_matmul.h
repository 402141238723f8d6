// A matmul of any size on a fleet of servers.
#pragma once

#include "absl/status/status.h"
#include "mxq/client/cpp/fleet.h"
#include "mxq/client/cpp/work.h"

namespace mxq {

// Runs one piece after another, each cut to suit the server that gets it, and tried again after a
// setback. What is too large for a message goes through resident tensors, which are then deleted.
absl::Status MultiplyOn(Fleet& fleet, const MatmulWork& work);

}  // namespace mxq
