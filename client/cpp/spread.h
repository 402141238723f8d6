// Spreading one tensor over a fleet.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/client/cpp/fleet.h"
#include "mxq/client/cpp/work.h"

namespace mxq {

// Cuts large work into shares, and runs as many at once as there are idle connections. Each is a
// call of its own, which is tried again after a setback.
absl::StatusOr<Statistics> Spread(Fleet& fleet, const Work& work);

}  // namespace mxq
