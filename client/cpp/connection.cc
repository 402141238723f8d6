#include "mxq/client/cpp/connection.h"

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <future>
#include <stop_token>
#include <utility>

#include "absl/strings/cord.h"
#include "mxq/base/secrets.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/proto/status.h"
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
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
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

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> TlsCredentials(const TlsOptions& tls) {
  grpc::SslCredentialsOptions pem;
  if (!tls.ca.empty()) {
    MXQ_ASSIGN_OR_RETURN(pem.pem_root_certs, ReadCertificates(tls.ca));
  }
  if (tls.cert.empty() != tls.key.empty()) {
    return InvalidArgument("a client's TLS certificate and its key must be given together");
  }
  if (!tls.cert.empty()) {
    MXQ_ASSIGN_OR_RETURN(Identity identity, ReadIdentity(tls.cert, tls.key));
    pem.pem_cert_chain = std::move(identity.certificates);
    pem.pem_private_key = std::move(identity.key);
  }
  return grpc::SslCredentials(pem);
}

// Every call can be repeated. A connection that breaks can show as any of these.
bool MayPass(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsResourceExhausted(status) ||
         absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsInternal(status) || absl::IsUnknown(status);
}

// One call's events, on a completion queue of its own.
class EventLoop {
 public:
  EventLoop(const Conversation& conversation, Loan loan)
      : conversation_(conversation), loan_(std::move(loan)) {}

  grpc::ClientContext& context() { return context_; }
  const absl::Status& own_error() const { return own_error_; }

  grpc::Status Run(grpc::GenericStub& stub, const std::string& method) {
    absl::StatusOr<Conversation::Request> first = conversation_.next_request(loan_);
    own_error_ = first.status();
    if (!first.ok()) return grpc::Status::CANCELLED;
    context_.set_initial_metadata_corked(true);  // The headers leave with the first request.
    call_ = stub.PrepareCall(&context_, method, &queue_);
    call_->StartCall(nullptr);
    Write(*first);
    call_->Read(&response_, &response_);

    const auto spin_until = std::chrono::steady_clock::now() + conversation_.spin;
    while (writing_ || !finished_) {
      void* tag = nullptr;
      bool ok = false;
      const bool spins = std::chrono::steady_clock::now() < spin_until;
      queue_.AsyncNext(&tag, &ok, (spins ? gpr_inf_past : gpr_inf_future)(GPR_CLOCK_MONOTONIC));
      if (tag == &writing_) OnWritten(ok);
      if (tag == &response_) OnRead(ok);
      if (tag == &status_) finished_ = true;
      if (!writing_ && more_to_write_ && conversation_.may_send()) WriteNext();
    }
    call_.reset();
    return status_;
  }

 private:
  void Write(const Conversation::Request& request) {
    writing_ = true;
    more_to_write_ = !request.last;
    if (request.last) return call_->WriteLast(request.message, {}, &writing_);
    call_->Write(request.message, &writing_);
  }

  // A write that fails is no error here: the call has ended, and its status says why.
  void OnWritten(bool ok) {
    writing_ = false;
    if (!ok) more_to_write_ = false;
  }

  void WriteNext() {
    const absl::StatusOr<Conversation::Request> request = conversation_.next_request(loan_);
    request.ok() ? Write(*request) : CancelOnError(request.status());
  }

  void OnRead(bool ok) {
    if (ok) CancelOnError(conversation_.on_response(response_));
    if (ok && own_error_.ok()) return call_->Read(&response_, &response_);
    more_to_write_ = false;
    call_->Finish(&status_, &status_);
  }

  void CancelOnError(const absl::Status& status) {
    own_error_.Update(status);
    if (status.ok()) return;
    more_to_write_ = false;
    context_.TryCancel();
  }

  const Conversation& conversation_;
  const Loan loan_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;

  // The addresses of these three are the tags of their events.
  bool writing_ = false;
  grpc::ByteBuffer response_;
  grpc::Status status_;

  bool more_to_write_ = false;
  bool finished_ = false;
  absl::Status own_error_;
};

// Its destructor waits until nothing holds a loan.
class Lender {
 public:
  Loan Grant() {
    const auto promise = std::make_shared<std::promise<void>>();
    returned_ = promise->get_future();
    return {this, [promise](const void* /*lender*/) { promise->set_value(); }};
  }

  ~Lender() { returned_.wait(); }

 private:
  std::future<void> returned_;
};

}  // namespace

absl::StatusOr<Dialing> Dialing::From(const RemoteOptions& options) {
  KeepGrpcRunning();
  Dialing dialing = {.connect_timeout = options.connect_timeout, .timeout = options.timeout};
  MXQ_ASSIGN_OR_RETURN(dialing.credentials, options.tls ? TlsCredentials(*options.tls)
                                                        : grpc::InsecureChannelCredentials());
  if (!options.token_file.empty()) {
    MXQ_ASSIGN_OR_RETURN(const std::string token, ReadToken(options.token_file));
    dialing.authorization = kBearerPrefix + token;
  }
  return dialing;
}

CallOptions Dialing::Limit(CallOptions options) const {
  if (timeout) {
    options.deadline = std::min(options.deadline, CallOptions::Clock::now() + *timeout);
  }
  return options;
}

Connection::Connection(const Endpoint& endpoint, Dialing dialing)
    : server_("server " + Quoted(endpoint.target)),
      dialing_(std::move(dialing)),
      stub_(NewChannel(endpoint, dialing_)),
      janitor_([this](const std::vector<std::string>& tags) {
        return MayPass(TryDeleteTagged(tags, {}));
      }) {}

absl::Status Connection::Call(const std::string& method, const Conversation& conversation,
                              const CallOptions& asked) {
  return Converse(method, conversation, dialing_.Limit(asked));
}

absl::Status Connection::Converse(const std::string& method, const Conversation& conversation,
                                  const CallOptions& options) {
  Lender lender;
  EventLoop loop(conversation, lender.Grant());
  grpc::ClientContext& context = loop.context();
  context.set_deadline(options.deadline);
  if (!dialing_.authorization.empty()) {
    context.AddMetadata(kAuthorizationKey, dialing_.authorization);
  }
  if (!conversation.tag.empty()) context.AddMetadata(kTagKey, conversation.tag);
  const std::stop_callback on_stop(options.stop, [&context] { context.TryCancel(); });

  absl::Status status = FromGrpc(loop.Run(stub_, method));
  if (absl::IsUnimplemented(status) && status.message().empty()) {
    status = absl::UnimplementedError("it does not serve " + method);
  }
  status = WithContext(status, server_);
  const bool failed = !status.ok() || !loop.own_error().ok();
  if (failed && !conversation.tag.empty()) janitor_.Abandon(conversation.tag);
  MXQ_RETURN_IF_ERROR(loop.own_error());
  if (status.ok()) return status;
  MXQ_RETURN_IF_ERROR(options.Check());
  return MayPass(status) ? AsSetback(std::move(status)) : status;
}

absl::Status Connection::Ask(const std::string& method, const google::protobuf::Message& request,
                             google::protobuf::Message& response, const CallOptions& options,
                             std::chrono::microseconds spin, std::string tag) {
  const auto ask = [&](const auto& /*loan*/) { return Conversation::Request{Encode(request)}; };
  const auto parse = [&](grpc::ByteBuffer& message) {
    return ParseResponse(server_, message, response).status();
  };
  return Call(method,
              {.next_request = ask, .on_response = parse, .spin = spin, .tag = std::move(tag)},
              options);
}

absl::StatusOr<ServerInfo> Connection::GetInfo(const CallOptions& options) {
  v1::GetServerInfoResponse response;
  MXQ_RETURN_IF_ERROR(
      Ask(QuantizationMethod("GetServerInfo"), v1::GetServerInfoRequest(), response, options));
  return FromProto(response);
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

}  // namespace mxq
