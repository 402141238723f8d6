// A Client of mxq-server. It links no GPU code.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq {

struct RemoteOptions {
  // gRPC targets, such as "host:50051". Calls go to each in turn.
  std::vector<std::string> addresses;
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
};

// UNAVAILABLE, naming the address, unless every server answers.
absl::StatusOr<std::unique_ptr<Client>> NewRemoteClient(const RemoteOptions& options);

}  // namespace mxq
