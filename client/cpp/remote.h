// A Client of one or more mxq-servers. It links no GPU code.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"
#include "mxq/client/cpp/tensor_client.h"

namespace mxq {

// Paths of PEM files. With no `ca`, the system's roots are trusted.
struct TlsOptions {
  std::string ca;
  std::string cert;  // With `key`, for a server that asks for a client's certificate.
  std::string key;
};

struct RemoteOptions {
  // HOST:PORT, unix:PATH or another of gRPC's targets. A HOST with several addresses stands for
  // that many servers, which are dialled without a proxy; it is looked up again every few seconds.
  std::vector<std::string> servers;
  int connections = 8;  // To each server. One is worth about a core's TCP.
  std::optional<TlsOptions> tls;
  std::string token_file;

  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  // How long work is tried again, on any server, after it first fails for a reason that may pass.
  // If the reason is that servers are full, it is 30 times as long.
  std::chrono::milliseconds retry_time = std::chrono::seconds(20);
  // A deadline for each call that brings none earlier.
  std::optional<std::chrono::milliseconds> timeout;

  // Told, on any thread, when a server fails or is full and the client goes on: for each server,
  // twice a minute at most.
  std::function<void(const absl::Status&)> on_setback;

  std::optional<std::string> token;  // In place of `token_file`.
};

// A large tensor is spread over the connections that are idle, and small ones go to the least
// busy. Work that a server drops or refuses is done again, on another if there is one.
class RemoteClient : public Client {
 public:
  // One standard health check of one server: OK if it is SERVING.
  virtual absl::Status CheckHealth(const CallOptions& options) = 0;

  // The resident tensors of one server, chosen at random among those that answer.
  virtual absl::StatusOr<TensorClient> OpenTensors() = 0;

  // Each server that answers. An error if none does, or if one refuses the credentials.
  virtual absl::StatusOr<std::vector<ServerInfo>> Survey(const CallOptions& options) = 0;

  // Has a server check a plan that quantizes, with no tensor.
  virtual absl::Status Validate(const Plan& plan, const CallOptions& options) = 0;

  // Internal. Makes `calls` on the server of `home`, or if that is null, on the least busy one. If
  // they fail their tensors are deleted, and after a setback they are made again. A lack of room
  // for a tensor is no setback here. Gives the TensorClient that they succeeded with.
  using TensorCalls = std::function<absl::Status(const TensorClient& tensors)>;
  virtual absl::StatusOr<TensorClient> RunOnOneServer(const TensorClient* home,
                                                      const TensorCalls& calls,
                                                      const CallOptions& options) = 0;
};

// An error, naming an address, if no server answers or if one refuses the credentials.
absl::StatusOr<std::unique_ptr<RemoteClient>> NewRemoteClient(const RemoteOptions& options);

}  // namespace mxq
