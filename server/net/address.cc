#include "mxq/server/net/address.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "mxq/base/host_port.h"
#include "mxq/base/status.h"

namespace mxq::server {

std::optional<std::string> SocketPath(const std::string& address) {
  if (!address.starts_with("unix:")) return std::nullopt;
  return address.substr(address.starts_with("unix:///") ? 7 : 5);
}

absl::Status CheckTcpAddress(const std::string& address) {
  if (HostPort::Parse(address)) return absl::OkStatus();
  return InvalidArgument("%s is no address; expected HOST:PORT", Quoted(address));
}

absl::Status CheckAddress(const std::string& address) {
  const std::optional<std::string> path = SocketPath(address);
  if (!path) return CheckTcpAddress(address);
  constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (!path->empty() && path->size() <= kMaxPathBytes) return absl::OkStatus();
  return InvalidArgument("the path in %s has %d bytes; expected 1 to %d", Quoted(address),
                         path->size(), kMaxPathBytes);
}

absl::Status CheckSocketIsFree(const std::string& address) {
  const std::optional<std::string> path = SocketPath(address);
  if (!path) return absl::OkStatus();
  sockaddr_un name = {.sun_family = AF_UNIX};
  path->copy(name.sun_path, sizeof(name.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const bool answers = connect(probe, reinterpret_cast<sockaddr*>(&name), sizeof(name)) == 0;
  const bool in_use = answers || errno == EAGAIN || errno == EACCES;
  close(probe);
  if (!in_use) return absl::OkStatus();
  return absl::UnavailableError("cannot listen on " + Quoted(address) +
                                ": the socket is in use, or is another user's");
}

bool IsLocal(const std::string& address) {
  const std::optional<HostPort> parsed = HostPort::Parse(address);
  return parsed ? parsed->IsLoopback() : SocketPath(address).has_value();
}

std::string WithPort(const std::string& address, int port) {
  std::optional<HostPort> parsed = HostPort::Parse(address);
  if (!parsed) return address;
  parsed->port = port;
  return parsed->Text();
}

}  // namespace mxq::server
