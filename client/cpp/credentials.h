// NewRemoteClient in two halves, for a caller that checks its options long before it connects.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/base/secrets.h"
#include "mxq/client/cpp/remote.h"

namespace mxq {

struct Credentials {
  struct Tls {
    std::string roots;  // If this is empty, the system's are trusted.
    Identity identity;
  };

  std::optional<Tls> tls;
  std::string token;
};

// Checks `options` and reads the files that they name, which may be pipes. It does not start gRPC.
absl::StatusOr<Credentials> ReadCredentials(const RemoteOptions& options);

absl::StatusOr<std::unique_ptr<RemoteClient>> ConnectWith(const RemoteOptions& options,
                                                          const Credentials& credentials,
                                                          const CallOptions& connecting);

}  // namespace mxq
