// A gRPC server with the standard health service.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace grpc {
class CallbackGenericService;
class Server;
class ServerBuilder;
class ServerCredentials;
class Service;
}  // namespace grpc

namespace mxq::server {

class GrpcPort {
 public:
  // With `services` and reflection. Peers are pinged every `dead_after`, and one that takes longer
  // than that to answer is disconnected.
  static absl::StatusOr<std::unique_ptr<GrpcPort>> Open(
      const std::vector<std::string>& addresses,
      std::shared_ptr<grpc::ServerCredentials> credentials,
      std::vector<std::unique_ptr<grpc::Service>> services, std::chrono::seconds dead_after,
      int64_t quota_bytes);

  // Health alone, in plain text.
  static absl::StatusOr<std::unique_ptr<GrpcPort>> OpenForProbes(const std::string& address);

  GrpcPort();
  ~GrpcPort();  // Gives the statuses that are on their way a moment, and cancels any calls.

  // With the ports that were taken.
  const std::vector<std::string>& addresses() const { return addresses_; }

  // For good, for the server as a whole and for each service.
  void ReportNotServing();

 private:
  absl::Status Listen(grpc::ServerBuilder& builder, const std::vector<std::string>& addresses);

  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::CallbackGenericService> refuser_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::string> addresses_;
};

}  // namespace mxq::server
