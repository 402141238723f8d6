// Errors that came from a server, or from the way to it.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"

namespace mxq {

struct ServerError {
  std::string address;
  std::string message;  // Without the address, and without any context that is added later.
};

// `status`, with the server's name before its message. An OK status stays OK.
absl::Status FromServer(const std::string& address, const absl::Status& status);

// What FromServer was given.
std::optional<ServerError> ServerErrorOf(const absl::Status& status);

}  // namespace mxq
