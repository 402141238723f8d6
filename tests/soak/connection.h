// Calls that may misbehave. On the wire every RPC is a stream, so one loop serves them all.
#pragma once

#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace mxq::soak {

using Clock = std::chrono::system_clock;
using Messages = std::vector<grpc::ByteBuffer>;

// The deadline of a call that brings no other. One that reaches it has hung.
inline constexpr std::chrono::minutes kPatience{2};

struct Mishap {
  enum class Kind : uint8_t {
    kNone,
    kCancellation,   // After the delay.
    kDeadline,       // Likewise.
    kStalledReader,  // No reply is taken until the delay has passed.
    kStalledWriter,  // The last message is held back until then.
  };

  Kind kind = Kind::kNone;
  std::chrono::microseconds delay{};
};

struct Reply {
  absl::Status status;
  Messages messages;
};

// One TCP connection to a port on loopback, for one thread.
class Connection {
 public:
  // A narrow one keeps HTTP/2's first window, so that a stalled reader soon holds up the server.
  Connection(int port, bool narrow);

  // `method` is a path. `requests` must not be empty.
  Reply Call(const std::string& method, const Messages& requests, const std::string& tag,
             const Mishap& mishap);

 private:
  grpc::CompletionQueue events_;
  grpc::GenericStub stub_;
};

}  // namespace mxq::soak
