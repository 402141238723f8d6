// Doing again what a server dropped or refused.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "mxq/client/cpp/fleet.h"

namespace mxq {

using Attempt = std::function<absl::Status(const std::shared_ptr<Connection>& connection)>;

// Runs `attempt` on `lane`, and after each setback on the fleet's least busy connection, for as
// long as RemoteOptions::retry_time and `options` allow.
absl::Status Retry(Fleet& fleet, std::unique_ptr<Fleet::Lane> lane, const Attempt& attempt,
                   const CallOptions& options);

}  // namespace mxq
