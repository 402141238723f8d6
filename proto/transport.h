// What servers and clients alike ask of gRPC.
#pragma once

#include <grpc/grpc.h>

#include <mutex>

namespace mxq {

// How much gRPC reads from a socket at a time, once the process is tuned: little enough to be in a
// core's cache when it is copied.
inline constexpr int kReadChunkBytes = 256 << 10;

// Later versions of gRPC than 1.51 time a ping's answer by this, and not by the keepalive timeout.
inline constexpr char kPingTimeoutArgument[] = "grpc.http2.ping_timeout_ms";

// The header with which a call tags the tensors that it makes; see tensor_service.proto.
inline constexpr char kTagKey[] = "mxq-tag";

// Call this before making a channel or a server. Otherwise gRPC shuts down with the last of them,
// which can take ten seconds after a write has had to wait.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

}  // namespace mxq
