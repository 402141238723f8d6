// One call to a server, for one share of a tensor.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/client/cpp/connection.h"
#include "mxq/client/cpp/work.h"
#include "mxq/kernels/plan/slabs.h"

namespace mxq {

// Unary if the share is small, and a stream otherwise. Requests point into the work's inputs if
// those are in memory, and the sink is given the replies' bytes where they arrived. `options`
// stand for the work's.
absl::StatusOr<Statistics> RunShare(Connection& connection, const Work& work, const Slab& share,
                                    const CallOptions& options);

}  // namespace mxq
