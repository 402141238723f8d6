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

// The same from the least busy connection.
absl::Status Retry(Fleet& fleet, const Attempt& attempt, const CallOptions& options);

// The same on one connection throughout, for work on the tensors of its server.
absl::Status RetryOn(const Fleet& fleet, const std::shared_ptr<Connection>& connection,
                     const Attempt& attempt, const CallOptions& options);

}  // namespace mxq
