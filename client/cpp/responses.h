// Reading what a server sends, without trusting it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/server_error.h"
#include "mxq/proto/payload_reader.h"

namespace mxq {

// Room for the header of a call with the most groups.
inline constexpr int kMaxResponseBytes = 16 << 20;

template <typename... Args>
absl::Status BadReply(const std::string& server, const absl::FormatSpec<Args...>& format,
                      const Args&... args) {
  return FromServer(server, absl::DataLossError(absl::StrFormat(format, args...)));
}

inline absl::StatusOr<Payloads> ParseResponse(const std::string& server, grpc::ByteBuffer& message,
                                              google::protobuf::Message& response) {
  absl::StatusOr<Payloads> payloads = Payloads::Parse(message, kMaxResponseBytes, response);
  if (payloads.ok()) return payloads;
  return BadReply(server, "%s", payloads.status().message());
}

}  // namespace mxq
