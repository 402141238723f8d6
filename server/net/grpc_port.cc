#include "mxq/server/net/grpc_port.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <utility>

#include "mxq/base/status.h"
#include "mxq/proto/transport.h"
#include "mxq/server/limits.h"
#include "mxq/server/net/address.h"

namespace mxq::server {
namespace {

constexpr std::chrono::milliseconds kLastWords{250};
constexpr int kReflectionThreads = 16;  // It takes one for each call.
constexpr int kMaxProbeBytes = 1024;
constexpr int64_t kProbeTransportBytes = 16 << 20;

// Linking the reflection library adds its plug-in to every builder.
class WithoutPlugins final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcPort>> GrpcPort::Open(
    const std::vector<std::string>& addresses, std::shared_ptr<grpc::ServerCredentials> credentials,
    std::vector<std::unique_ptr<grpc::Service>> services, std::chrono::seconds dead_after,
    int64_t quota_bytes) {
  auto port = std::make_unique<GrpcPort>();
  port->credentials_ = std::move(credentials);
  port->services_ = std::move(services);

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  for (const auto& service : port->services_) builder.RegisterService(service.get());
  const auto dead_after_ms = static_cast<int>(std::chrono::milliseconds(dead_after).count());
  builder.SetMaxReceiveMessageSize(kMaxDeliveredBytes)
      .SetResourceQuota(grpc::ResourceQuota().Resize(quota_bytes).SetMaxThreads(kReflectionThreads))
      .AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, kReadChunkBytes)
      // Cancelling a call cannot take back replies that are stuck in a socket; closing it does.
      .AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, dead_after_ms)
      .AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, dead_after_ms)
      .AddChannelArgument(kPingTimeoutArgument, dead_after_ms)
      // Clients may ping as often as they like, to learn that a server has died.
      .AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0)
      .AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  MXQ_RETURN_IF_ERROR(port->Listen(builder, addresses));
  return port;
}

absl::StatusOr<std::unique_ptr<GrpcPort>> GrpcPort::OpenForProbes(const std::string& address) {
  auto port = std::make_unique<GrpcPort>();
  port->credentials_ = grpc::InsecureServerCredentials();
  // It answers UNIMPLEMENTED. A builder refuses to build a server with no service.
  port->refuser_ = std::make_unique<grpc::CallbackGenericService>();

  grpc::ServerBuilder builder;
  builder.RegisterCallbackGenericService(port->refuser_.get())
      .SetMaxReceiveMessageSize(kMaxProbeBytes)
      .SetResourceQuota(grpc::ResourceQuota().Resize(kProbeTransportBytes))
      .SetOption(std::make_unique<WithoutPlugins>());
  MXQ_RETURN_IF_ERROR(port->Listen(builder, {address}));
  return port;
}

GrpcPort::GrpcPort() { grpc::EnableDefaultHealthCheckService(true); }

GrpcPort::~GrpcPort() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kLastWords);
}

void GrpcPort::ReportNotServing() { server_->GetHealthCheckService()->Shutdown(); }

absl::Status GrpcPort::Listen(grpc::ServerBuilder& builder,
                              const std::vector<std::string>& addresses) {
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    MXQ_RETURN_IF_ERROR(CheckAddress(addresses[i]));
    MXQ_RETURN_IF_ERROR(CheckSocketIsFree(addresses[i]));
    builder.AddListeningPort(addresses[i], credentials_, &ports[i]);
  }
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers would share a port.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOnAConnection);
  // gRPC would inflate a message in full before it checked its size.
  for (const grpc_compression_algorithm algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  server_ = builder.BuildAndStart();
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (ports[i] == 0) {
      return absl::UnavailableError(
          absl::StrFormat("cannot listen on %s: %s", Quoted(addresses[i]),
                          addresses[i].starts_with("unix:")
                              ? "the path is taken, or its folder cannot be written"
                              : "the port is in use, or the host is not this machine's"));
    }
    addresses_.push_back(WithPort(addresses[i], ports[i]));
  }
  for (const char* service : {"mxq.v1.QuantizationService", "mxq.v1.TensorService"}) {
    server_->GetHealthCheckService()->SetServingStatus(service, true);
  }
  return absl::OkStatus();
}

}  // namespace mxq::server
