#include "mxq/client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <utility>

#include "absl/strings/cord.h"
#include "mxq/base/secrets.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/proto/transport.h"

namespace mxq {
namespace {

constexpr char kSetbackMark[] = "mxq/setback";

// A server that answers no ping is given up on after their sum.
constexpr int kPingAfterMs = 5'000;
constexpr int kPingPatienceMs = 15'000;

constexpr std::chrono::seconds kDeletePatience{2};

std::shared_ptr<grpc::Channel> NewChannel(const Endpoint& endpoint, const Dialing& dialing) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or channels share one connection.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);             // gRPC's own would keep sent messages.
  arguments.SetMaxReceiveMessageSize(kMaxResponseBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingPatienceMs);
  arguments.SetInt(kPingTimeoutArgument, kPingPatienceMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(dialing.connect_timeout.count()));
  arguments.SetInt(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, kReadChunkBytes);
  if (endpoint.direct) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!endpoint.authority.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, endpoint.authority);
  }
  return grpc::CreateCustomChannel(endpoint.target, dialing.credentials, arguments);
}

std::shared_ptr<grpc::ChannelCredentials> ChannelCredentialsOf(const Credentials& credentials) {
  if (!credentials.tls) return grpc::InsecureChannelCredentials();
  const auto& [roots, identity] = *credentials.tls;
  return grpc::SslCredentials({.pem_root_certs = roots,
                               .pem_private_key = identity.key,
                               .pem_cert_chain = identity.certificates});
}

// Every call can be repeated. A connection that breaks can show as any of these.
bool MayPass(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsResourceExhausted(status) ||
         absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsInternal(status) || absl::IsUnknown(status);
}

}  // namespace

absl::StatusOr<Dialing> Dialing::From(const RemoteOptions& options,
                                      const Credentials& credentials) {
  if (GrpcIsInherited()) {
    return absl::FailedPreconditionError("this process was forked from one with an open client");
  }
  return Dialing{
      .running = KeepGrpcRunning(),
      .credentials = ChannelCredentialsOf(credentials),
      .authorization = credentials.token.empty() ? "" : kBearerPrefix + credentials.token,
      .connect_timeout = options.connect_timeout,
      .timeout = options.timeout};
}

Connection::Connection(const Endpoint& endpoint, Dialing dialing)
    : endpoint_(endpoint),
      dialing_(std::move(dialing)),
      channel_(NewChannel(endpoint, dialing_)),
      janitor_([this](const std::vector<std::string>& tags) {
        return MayPass(TryDeleteTagged(tags, {}));
      }) {}

// gRPC would try again by itself, but nothing polls for that while no call waits, so it could take
// many seconds to see a server that has come back. A new channel connects when it is used.
std::shared_ptr<grpc::Channel> Connection::Channel() {
  const std::lock_guard lock(mutex_);
  if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    channel_ = NewChannel(endpoint_, dialing_);
  }
  return channel_;
}

absl::Status Connection::Call(const std::string& method, const Conversation& conversation,
                              const CallOptions& asked) {
  return Converse(method, conversation, dialing_.Limit(asked));
}

absl::Status Connection::Converse(const std::string& method, const Conversation& conversation,
                                  const CallOptions& options) {
  Exchange exchange(conversation, options);
  if (!dialing_.authorization.empty())
    exchange.AddHeader(kAuthorizationKey, dialing_.authorization);
  if (!conversation.tag.empty()) exchange.AddHeader(kTagKey, conversation.tag);
  grpc::GenericStub stub(Channel());
  auto [status, own_error] = exchange.Run(stub, method);
  if (absl::IsUnimplemented(status) && status.message().empty()) {
    status = absl::UnimplementedError("it does not serve " + method);
  }
  status = FromServer(server(), status);
  const bool failed = !status.ok() || !own_error.ok();
  if (failed && !conversation.tag.empty()) janitor_.Abandon(conversation.tag);
  MXQ_RETURN_IF_ERROR(own_error);
  if (status.ok()) return status;
  MXQ_RETURN_IF_ERROR(options.Check());
  return MayPass(status) ? AsSetback(std::move(status)) : status;
}

absl::Status Connection::Ask(const std::string& method, const google::protobuf::Message& request,
                             google::protobuf::Message& response, const CallOptions& options,
                             std::chrono::microseconds spin, std::string tag) {
  const auto ask = [&](const auto& /*loan*/) { return Conversation::Request{Encode(request)}; };
  const auto parse = [&](grpc::ByteBuffer& message) {
    return ParseResponse(server(), message, response).status();
  };
  return Call(method,
              {.next_request = ask, .on_response = parse, .spin = spin, .tag = std::move(tag)},
              options);
}

absl::StatusOr<ServerInfo> Connection::GetInfo(const CallOptions& options) {
  v1::GetServerInfoResponse response;
  MXQ_RETURN_IF_ERROR(
      Ask(QuantizationMethod("GetServerInfo"), v1::GetServerInfoRequest(), response, options));
  ServerInfo info = FromProto(response);
  info.address = server();
  return info;
}

void Connection::DeleteTagged(const std::string& tag, const CallOptions& options) {
  if (!TryDeleteTagged({tag}, options).ok()) janitor_.Abandon(tag);
}

absl::Status Connection::TryDeleteTagged(const std::vector<std::string>& tags,
                                         CallOptions options) {
  options.deadline = std::min(options.deadline, CallOptions::Clock::now() + kDeletePatience);
  v1::DeleteTaggedTensorsRequest request;
  request.mutable_tags()->Add(tags.begin(), tags.end());
  const auto ask = [&](const auto& /*loan*/) { return Conversation::Request{Encode(request)}; };
  const auto ignore = [](const auto& /*empty*/) { return absl::OkStatus(); };
  // Not under the client's timeout, which may be so short that it is why there is work here.
  return Converse(TensorMethod("DeleteTaggedTensors"), {ask, ignore}, options);
}

bool IsSetback(const absl::Status& status) { return status.GetPayload(kSetbackMark).has_value(); }

absl::Status AsSetback(absl::Status error) {
  error.SetPayload(kSetbackMark, absl::Cord());
  return error;
}

absl::Status AsFinal(absl::Status error) {
  error.ErasePayload(kSetbackMark);
  return error;
}

}  // namespace mxq
