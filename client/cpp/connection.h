// One TCP connection to a server, and the calls that run on it.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/credentials.h"
#include "mxq/client/cpp/endpoints.h"
#include "mxq/client/cpp/exchange.h"
#include "mxq/client/cpp/janitor.h"
#include "mxq/client/cpp/remote.h"

namespace mxq {

// What all of a client's connections share.
struct Dialing {
  static absl::StatusOr<Dialing> From(const RemoteOptions& options, const Credentials& credentials);

  // `options`, with its deadline no later than the call timeout allows.
  CallOptions Limit(const CallOptions& options) const { return options.Within(timeout); }

  std::shared_ptr<const void> running;  // From KeepGrpcRunning.
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  std::string authorization;  // The header's value, or empty.
  std::chrono::milliseconds connect_timeout;
  std::optional<std::chrono::milliseconds> timeout;
};

// It connects when first used, and again after it breaks. Thread-safe.
class Connection {
 public:
  Connection(const Endpoint& endpoint, Dialing dialing);

  const std::string& server() const { return endpoint_.target; }  // Its address.
  const Dialing& dialing() const { return dialing_; }

  // As Exchange::Run. The errors of the server and of the way to it name the server.
  absl::Status Call(const std::string& method, const Conversation& conversation,
                    const CallOptions& asked);

  // A call with one request and one response, neither of which has tensor bytes.
  absl::Status Ask(const std::string& method, const google::protobuf::Message& request,
                   google::protobuf::Message& response, const CallOptions& options,
                   std::chrono::microseconds spin = {}, std::string tag = "");

  absl::StatusOr<ServerInfo> GetInfo(const CallOptions& options);

  // At once if `options` and the server allow, and otherwise in a while.
  void DeleteTagged(const std::string& tag, const CallOptions& options);
  void DeleteTaggedLater(const std::string& tag) { janitor_.Abandon(tag); }

 private:
  absl::Status Converse(const std::string& method, const Conversation& conversation,
                        const CallOptions& options);
  absl::Status TryDeleteTagged(const std::vector<std::string>& tags, CallOptions options);
  std::shared_ptr<grpc::Channel> Channel();

  const Endpoint endpoint_;
  const Dialing dialing_;
  std::mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_;
  Janitor janitor_;
};

// Whether `status` came from a server or from the way to it, and may pass.
bool IsSetback(const absl::Status& status);
absl::Status AsSetback(absl::Status error);
absl::Status AsFinal(absl::Status error);

inline std::string QuantizationMethod(const std::string& name) {
  return "/mxq.v1.QuantizationService/" + name;
}

inline std::string TensorMethod(const std::string& name) { return "/mxq.v1.TensorService/" + name; }

}  // namespace mxq
