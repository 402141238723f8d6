// What servers and clients alike ask of gRPC.
#pragma once

#include <memory>

namespace mxq {

// How much gRPC reads from a socket at a time, once the process is tuned: little enough to be in a
// core's cache when it is copied.
inline constexpr int kReadChunkBytes = 256 << 10;

// Later versions of gRPC than 1.51 time a ping's answer by this, and not by the keepalive timeout.
inline constexpr char kPingTimeoutArgument[] = "grpc.http2.ping_timeout_ms";

// The header with which a call tags the tensors that it makes; see tensor_service.proto.
inline constexpr char kTagKey[] = "mxq-tag";

// Call this before making a channel or a server. Otherwise gRPC shuts down with the last of them,
// which can take ten seconds after a write has had to wait. A client holds the result for as
// long as it has channels.
std::shared_ptr<const void> KeepGrpcRunning();

// Whether this process was forked from one with an open channel. If so it shares that one's poller,
// lacks its threads, and must not use gRPC.
bool GrpcIsInherited();

}  // namespace mxq
