// One TCP connection to a server, and the calls that run on it.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/byte_buffer.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/endpoints.h"
#include "mxq/client/cpp/janitor.h"
#include "mxq/client/cpp/remote.h"

namespace mxq {

// What all of a client's connections share.
struct Dialing {
  // Reads the files that `options` names.
  static absl::StatusOr<Dialing> From(const RemoteOptions& options);

  // `options`, with its deadline no later than the call timeout allows.
  CallOptions Limit(CallOptions options) const;

  std::shared_ptr<grpc::ChannelCredentials> credentials;
  std::string authorization;  // The header's value, or empty.
  std::chrono::milliseconds connect_timeout;
  std::optional<std::chrono::milliseconds> timeout;
};

// A slice that points into the caller's memory must keep this; see Lend.
using Loan = std::shared_ptr<const void>;

// The two sides of a call of any kind. An error from either cancels the call, and is its result.
struct Conversation {
  struct Request {
    grpc::ByteBuffer message;
    bool last = true;
  };

  std::function<absl::StatusOr<Request>(const Loan& loan)> next_request;
  std::function<absl::Status(grpc::ByteBuffer& message)> on_response;
  // Whether the next request is due. If not, it is asked again after each response.
  std::function<bool()> may_send = [] { return true; };
  // How long to poll before sleeping, from which a thread can take 200 microseconds to wake.
  std::chrono::microseconds spin{0};
  // For a call that makes tensors. If it fails, all that have this tag are deleted, in a while.
  std::string tag;
};

// It connects when first used, and again after it breaks. Thread-safe.
class Connection {
 public:
  Connection(const Endpoint& endpoint, Dialing dialing);

  const std::string& server() const { return server_; }  // For errors: server "HOST:PORT".
  const Dialing& dialing() const { return dialing_; }

  // Runs both sides on this thread, reading while it writes, and returns once gRPC has given every
  // loan back. The errors of the server and of the way to it name the server.
  absl::Status Call(const std::string& method, const Conversation& conversation,
                    const CallOptions& asked);

  // A call with one request and one response, neither of which has tensor bytes.
  absl::Status Ask(const std::string& method, const google::protobuf::Message& request,
                   google::protobuf::Message& response, const CallOptions& options,
                   std::chrono::microseconds spin = {}, std::string tag = "");

  absl::StatusOr<ServerInfo> GetInfo(const CallOptions& options);

  // At once if `options` and the server allow, and otherwise in a while.
  void DeleteTagged(const std::string& tag, const CallOptions& options);

 private:
  absl::Status Converse(const std::string& method, const Conversation& conversation,
                        const CallOptions& options);
  absl::Status TryDeleteTagged(const std::vector<std::string>& tags, CallOptions options);

  const std::string server_;
  const Dialing dialing_;
  grpc::GenericStub stub_;
  Janitor janitor_;
};

// Whether `status` came from a server or from the way to it, and may pass.
bool IsSetback(const absl::Status& status);
absl::Status AsSetback(absl::Status error);

inline std::string QuantizationMethod(const std::string& name) {
  return "/mxq.v1.QuantizationService/" + name;
}

inline std::string TensorMethod(const std::string& name) { return "/mxq.v1.TensorService/" + name; }

}  // namespace mxq
