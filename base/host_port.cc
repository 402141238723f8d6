#include "mxq/base/host_port.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"

namespace mxq {

std::optional<HostPort> HostPort::Parse(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return std::nullopt;
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']') && host.find(':') != std::string::npos) {
    host = host.substr(1, host.size() - 2);
  } else if (host == "unix" || host.find_first_of(":/[]") != std::string::npos) {
    return std::nullopt;
  }
  // C would read a host only as far as a zero byte, and so take it for another.
  const auto is_blank = [](uint8_t c) { return c == ' ' || absl::ascii_iscntrl(c); };
  if (host.empty() || std::ranges::any_of(host, is_blank)) return std::nullopt;
  return HostPort{host, static_cast<int>(port)};
}

std::string HostPort::Text() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

bool HostPort::IsNumeric() const {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

bool HostPort::IsLoopback() const {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && IsNumeric());
}

}  // namespace mxq
