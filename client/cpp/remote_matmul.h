// A matmul of any size on a fleet of servers.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/fleet.h"
#include "mxq/client/cpp/work.h"

namespace mxq {

// Runs one piece after another, each cut to suit the server that gets it, and tried again after a
// setback. What is too large for a message goes through resident tensors, which are then deleted.
absl::Status MultiplyOn(Fleet& fleet, const MatmulWork& work);

// One attempt at all of it, on one server. A product that is kept gets `product_tag`, and its name
// is returned.
absl::StatusOr<std::string> MultiplyWhole(const std::shared_ptr<Connection>& connection,
                                          const MatmulWork& work, const Residence& residence,
                                          const std::string& product_tag);

}  // namespace mxq
