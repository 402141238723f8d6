// A TCP address, as users write it.
#pragma once

#include <optional>
#include <string>

namespace mxq {

struct HostPort {
  // Of HOST:PORT or [IPV6]:PORT. Not of a Unix socket, or another of gRPC's URIs.
  static std::optional<HostPort> Parse(const std::string& address);

  std::string Text() const;
  bool IsNumeric() const;
  bool IsLoopback() const;

  std::string host;  // Without brackets.
  int port = 0;
};

}  // namespace mxq
