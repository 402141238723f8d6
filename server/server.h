// A running mxq-server: an engine behind a gRPC port and a metrics port.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/kernels/pipeline/engine.h"
#include "mxq/server/metrics.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace mxq::server {

// Both addresses are HOST:PORT, and port 0 takes any free one.
struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  std::string metrics_listen = "127.0.0.1:9464";
};

class Server {
 public:
  // Once this returns, both ports answer.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Engine engine, const ServerOptions& options);

  explicit Server(Engine engine);
  ~Server();  // Cancels any calls.

  // With the ports that were taken.
  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }

  // Reports NOT_SERVING and takes no new calls. Those in flight are cancelled after `grace`.
  void Stop(std::chrono::seconds grace);

 private:
  absl::Status Listen(const ServerOptions& options);

  const Engine engine_;
  Metrics metrics_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> grpc_;
  std::string address_;
  std::string metrics_address_;
};

// INVALID_ARGUMENT unless `address` is HOST:PORT. A bare port would mean every interface.
absl::Status CheckAddress(const std::string& address);

}  // namespace mxq::server
