// One gRPC call of any kind, driven by the thread that makes it.
#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/byte_buffer.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq {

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

// Its arguments must outlive it.
class Exchange {
 public:
  struct Ending {
    absl::Status status;     // gRPC's.
    absl::Status own_error;  // The conversation's.
  };

  Exchange(const Conversation& conversation, const CallOptions& options);
  ~Exchange();

  void AddHeader(const std::string& key, const std::string& value);

  // Once. It reads while it writes, and returns when gRPC has given every loan back, or when the
  // options have ended the call and own what was lent.
  Ending Run(grpc::GenericStub& stub, const std::string& method);

 private:
  class EventLoop;

  const CallOptions& options_;
  std::unique_ptr<EventLoop> loop_;
};

}  // namespace mxq
