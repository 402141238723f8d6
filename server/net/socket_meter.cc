#include "mxq/server/net/socket_meter.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "mxq/base/host_port.h"
#include "mxq/server/net/address.h"

namespace mxq::server {
namespace {

constexpr char kUnixConnection[] = "unix";

std::optional<sockaddr_storage> AddressOf(int descriptor, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  if (ask(descriptor, reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::nullopt;
  return address;
}

HostPort HostPortOf(int family, const void* host, in_port_t port) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, host, text.data(), text.size());
  return {text.data(), ntohs(port)};
}

HostPort HostPortOf(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    return HostPortOf(AF_INET, &v4.sin_addr, v4.sin_port);
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  return IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)
             ? HostPortOf(AF_INET, &v6.sin6_addr.s6_addr32[3], v6.sin6_port)
             : HostPortOf(AF_INET6, &v6.sin6_addr, v6.sin6_port);
}

int64_t TcpBytesRead(int descriptor) {
  tcp_info info = {};
  socklen_t size = sizeof(info);
  int unread = 0;
  getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size);
  ioctl(descriptor, FIONREAD, &unread);
  return static_cast<int64_t>(info.tcpi_bytes_received) - unread;
}

// A Unix socket has no counter. But each read lowers its peek offset, and gRPC never peeks.
int64_t UnixBytesReadSinceLastAsked(int descriptor) {
  constexpr int kWoundUp = INT_MAX;
  int offset = -1;
  socklen_t size = sizeof(offset);
  getsockopt(descriptor, SOL_SOCKET, SO_PEEK_OFF, &offset, &size);
  setsockopt(descriptor, SOL_SOCKET, SO_PEEK_OFF, &kWoundUp, sizeof(kWoundUp));
  return offset < 0 ? 0 : kWoundUp - offset;
}

}  // namespace

// A peer is a URI, such as ipv4:10.0.0.1:5 or ipv6:%5Bfe80::1%252%5D:5, which has a zone.
std::string SocketMeter::ConnectionOf(const std::string& peer) {
  if (!peer.starts_with("ipv")) return kUnixConnection;
  std::string address = peer.substr(peer.find(':') + 1);
  if (!peer.starts_with("ipv6")) return address;
  absl::StrReplaceAll({{"%5B", "["}, {"%5D", "]"}}, &address);
  const size_t zone = address.find('%');
  return zone == std::string::npos ? address : address.erase(zone, address.find(']') - zone);
}

SocketMeter::SocketMeter(const std::vector<std::string>& addresses) {
  for (const std::string& address : addresses) {
    if (const std::optional<std::string> path = SocketPath(address)) socket_paths_.push_back(*path);
    if (const std::optional<HostPort> tcp = HostPort::Parse(address)) ports_.push_back(tcp->port);
  }
}

std::unordered_map<std::string, int64_t> SocketMeter::Read() {
  std::unordered_map<std::string, int64_t> bytes;
  for (const int descriptor : ListDescriptors()) {
    const std::optional<std::string> connection = ConnectionAt(descriptor);
    if (connection == kUnixConnection) {
      bytes[*connection] = unix_bytes_ += UnixBytesReadSinceLastAsked(descriptor);
    } else if (connection) {
      bytes[*connection] += TcpBytesRead(descriptor);
    }
  }
  return bytes;
}

void SocketMeter::Disconnect(const std::string& connection) {
  for (const int descriptor : ListDescriptors()) {
    if (ConnectionAt(descriptor) != connection) continue;
    const int held = dup(descriptor);  // gRPC may close its own, and give the number to another.
    if (ConnectionAt(held) == connection) {
      // With a reset. After an orderly close, a sender whose window is full may wait for minutes.
      const linger not_at_all = {.l_onoff = 1, .l_linger = 0};
      setsockopt(held, SOL_SOCKET, SO_LINGER, &not_at_all, sizeof(not_at_all));
      shutdown(held, SHUT_RDWR);
    }
    close(held);
  }
}

std::vector<int> SocketMeter::ListDescriptors() {
  std::vector<int> descriptors;
  std::error_code none_left;  // The list is then empty.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", none_left)) {
    int descriptor = -1;
    if (absl::SimpleAtoi(entry.path().filename().c_str(), &descriptor)) {
      descriptors.push_back(descriptor);
    }
  }
  descriptors_ = std::ssize(descriptors);
  return descriptors;
}

std::optional<std::string> SocketMeter::ConnectionAt(int descriptor) const {
  const std::optional<sockaddr_storage> peer = AddressOf(descriptor, getpeername);
  const std::optional<sockaddr_storage> own = AddressOf(descriptor, getsockname);
  if (!peer || !own) return std::nullopt;
  if (own->ss_family == AF_UNIX) {
    const char* const path = reinterpret_cast<const sockaddr_un&>(*own).sun_path;
    if (std::ranges::count(socket_paths_, path) > 0) return kUnixConnection;
  } else if (own->ss_family == AF_INET || own->ss_family == AF_INET6) {
    if (std::ranges::count(ports_, HostPortOf(*own).port) > 0) return HostPortOf(*peer).Text();
  }
  return std::nullopt;
}

}  // namespace mxq::server
