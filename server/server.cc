#include "mxq/server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/event_engine.h"
#include "mxq/server/limits.h"
#include "mxq/server/quantization_service.h"

namespace mxq::server {
namespace {

std::string WithPort(const std::string& address, int port) {
  return address.substr(0, address.rfind(':') + 1) + std::to_string(port);
}

}  // namespace

absl::Status CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon != std::string::npos && colon > 0 &&
      absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX) {
    return absl::OkStatus();
  }
  return InvalidArgument("%s is no address; expected HOST:PORT", Quoted(address));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Engine engine, const ServerOptions& options) {
  auto server = std::make_unique<Server>(std::move(engine));
  MXQ_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

Server::Server(Engine engine)
    : engine_(std::move(engine)),
      metrics_(engine_.info().name),
      service_(NewQuantizationService(engine_, metrics_)) {}

Server::~Server() { Stop(std::chrono::seconds(0)); }

absl::Status Server::Listen(const ServerOptions& options) {
  MXQ_RETURN_IF_ERROR(CheckAddress(options.listen));
  MXQ_RETURN_IF_ERROR(CheckAddress(options.metrics_listen));
  // First, so that a server which takes calls can always be watched.
  MXQ_ASSIGN_OR_RETURN(const int metrics_port, metrics_.Expose(options.metrics_listen));
  metrics_address_ = WithPort(options.metrics_listen, metrics_port);

  KeepEventEngineAlive();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port)
      .AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0)  // Or two servers would share a port.
      .SetMaxReceiveMessageSize(kMaxRequestBytes)
      .RegisterService(service_.get());
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot listen on %s: the port is in use, or the host is not this machine's",
        Quoted(options.listen)));
  }
  grpc_->GetHealthCheckService()->SetServingStatus("mxq.v1.QuantizationService", true);
  address_ = WithPort(options.listen, port);
  return absl::OkStatus();
}

void Server::Stop(std::chrono::seconds grace) {
  if (grpc_ == nullptr) return;
  grpc_->GetHealthCheckService()->Shutdown();
  grpc_->Shutdown(std::chrono::system_clock::now() + grace);
  grpc_.reset();
}

}  // namespace mxq::server
