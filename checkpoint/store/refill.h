// Exchanging what a folder holds, which takes more than one step.
#pragma once

#include "absl/status/status.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/store/replacing.h"

namespace mxq::checkpoint {

// Exchanges what the output's folder holds for the entries of the folder `filled`, which is on its
// file system, and goes. The entry named `keystone` leaves first and arrives last. The caller has
// the folder's lock.
absl::Status Refill(const Output& output, const Inputs& inputs, const Path& filled,
                    const Path& keystone);

// Removes what killed processes have left of their Refills of `folder`. If one was halfway, the
// folder first gets back what it held. An entry that has been changed since stays.
absl::Status UndoKilledRefills(const Path& folder, const Path& keystone);

}  // namespace mxq::checkpoint
