#include "mxq/client/cpp/remote.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <iterator>
#include <utility>

#include "mxq/client/cpp/stream_call.h"
#include "mxq/proto/event_engine.h"
#include "mxq/v1/quantization_service.grpc.pb.h"

namespace mxq {
namespace {

struct Connection {
  std::string name;  // For errors.
  std::unique_ptr<v1::QuantizationService::Stub> stub;
};

bool IsLoopback(const std::string& address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

Connection Connect(const std::string& address) {
  KeepEventEngineAlive();
  grpc::ChannelArguments arguments;
  // gRPC would hand even these to $https_proxy, for which they mean another machine.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return {.name = "server " + Quoted(address),
          .stub = v1::QuantizationService::NewStub(
              grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments))};
}

class RemoteClient final : public Client {
 public:
  explicit RemoteClient(const RemoteOptions& options) : timeout_(options.connect_timeout) {
    for (const std::string& address : options.addresses) connections_.push_back(Connect(address));
  }

  // The first server's, with the devices of all.
  absl::StatusOr<ServerInfo> GetInfo() override {
    MXQ_ASSIGN_OR_RETURN(ServerInfo all, InfoOf(connections_.front()));
    for (const Connection& connection : std::span(connections_).subspan(1)) {
      MXQ_ASSIGN_OR_RETURN(ServerInfo info, InfoOf(connection));
      std::ranges::move(info.devices, std::back_inserter(all.devices));
    }
    return all;
  }

  absl::StatusOr<Statistics> Execute(const Work& work) override {
    const auto& [plan, source, sink, inputs, call_options] = work;
    const Connection& connection = connections_[calls_++ % connections_.size()];
    grpc::ClientContext context;
    const auto run = [&](const auto& stream) {
      return StreamCall(context, *stream, plan).Run(source, sink, connection.name);
    };
    return plan.operation() == Operation::kQuantize
               ? run(connection.stub->StreamQuantize(&context))
               : run(connection.stub->StreamDequantize(&context));
  }

 private:
  absl::StatusOr<ServerInfo> InfoOf(const Connection& connection) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout_);
    v1::GetServerInfoResponse response;
    const grpc::Status status = connection.stub->GetServerInfo(&context, {}, &response);
    if (status.ok()) return FromProto(response);
    return absl::UnavailableError(
        absl::StrFormat("cannot reach %s: %s", connection.name, status.error_message()));
  }

  const std::chrono::milliseconds timeout_;
  std::vector<Connection> connections_;
  std::atomic<size_t> calls_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> NewRemoteClient(const RemoteOptions& options) {
  if (options.addresses.empty() || std::ranges::count(options.addresses, "") > 0) {
    return InvalidArgument("a server's address is missing; expected HOST:PORT");
  }
  auto client = std::make_unique<RemoteClient>(options);
  MXQ_RETURN_IF_ERROR(client->GetInfo().status());
  return client;
}

}  // namespace mxq
