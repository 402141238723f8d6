// Who may call: TLS, client certificates and a bearer token.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "mxq/server/options.h"
#include "mxq/server/telemetry/metrics.h"

namespace grpc {
class ServerCredentials;
}

namespace mxq::server {

// Reads and checks the files. The token is checked before a call reaches any service, so health,
// reflection and methods added later need it too. `metrics` counts the refusals, and it and the
// result must outlive the gRPC server.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> NewCredentials(const Security& security,
                                                                        Metrics& metrics);

}  // namespace mxq::server
