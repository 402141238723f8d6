// The addresses that a server listens on.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"

namespace mxq::server {

// The PATH of unix:PATH.
std::optional<std::string> SocketPath(const std::string& address);

// INVALID_ARGUMENT unless `address` is HOST:PORT. A bare port would mean every interface.
absl::Status CheckTcpAddress(const std::string& address);

// The same, but unix:PATH will do too.
absl::Status CheckAddress(const std::string& address);

// An error if `address` is a Unix socket on which something listens. gRPC would take it over.
absl::Status CheckSocketIsFree(const std::string& address);

// Whether no other machine can reach `address`.
bool IsLocal(const std::string& address);

// `address` with the port that was taken.
std::string WithPort(const std::string& address, int port);

}  // namespace mxq::server
