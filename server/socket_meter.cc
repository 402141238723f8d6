#include "mxq/server/socket_meter.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "mxq/proto/host_port.h"
#include "mxq/server/address.h"

namespace mxq::server {
namespace {

constexpr char kUnixConnection[] = "unix";

std::string AddressText(int family, const void* host, in_port_t port) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, host, text.data(), text.size());
  return HostPort{text.data(), ntohs(port)}.Text();
}

std::string TcpPeerText(const sockaddr_storage& peer) {
  if (peer.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(peer);
    return AddressText(AF_INET, &v4.sin_addr, v4.sin_port);
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(peer);
  return IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)
             ? AddressText(AF_INET, &v6.sin6_addr.s6_addr32[3], v6.sin6_port)
             : AddressText(AF_INET6, &v6.sin6_addr, v6.sin6_port);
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

SocketMeter::SocketMeter(const std::vector<std::string>& listen) {
  for (const std::string& address : listen) {
    if (const std::optional<std::string> path = SocketPath(address)) socket_paths_.push_back(*path);
  }
}

std::unordered_map<std::string, int64_t> SocketMeter::Read() {
  std::unordered_map<std::string, int64_t> bytes;
  descriptors_ = 0;
  std::error_code no_descriptor_left;  // The reading is then empty.
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd", no_descriptor_left)) {
    ++descriptors_;
    int descriptor = -1;
    sockaddr_storage peer = {};
    socklen_t size = sizeof(peer);
    if (!absl::SimpleAtoi(entry.path().filename().c_str(), &descriptor) ||
        getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) != 0) {
      continue;
    }
    if (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) {
      bytes[TcpPeerText(peer)] += TcpBytesRead(descriptor);
    } else if (IsOurUnixSocket(descriptor)) {
      bytes[kUnixConnection] = unix_bytes_ += UnixBytesReadSinceLastAsked(descriptor);
    }
  }
  return bytes;
}

bool SocketMeter::IsOurUnixSocket(int descriptor) const {
  sockaddr_un name = {};
  socklen_t size = sizeof(name) - 1;  // So that the path ends in a zero.
  return getsockname(descriptor, reinterpret_cast<sockaddr*>(&name), &size) == 0 &&
         name.sun_family == AF_UNIX && std::ranges::count(socket_paths_, name.sun_path) > 0;
}

}  // namespace mxq::server
