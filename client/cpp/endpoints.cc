#include "mxq/client/cpp/endpoints.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "mxq/proto/host_port.h"

namespace mxq {
namespace {

std::set<std::string> LookUp(const std::string& host, int family) {
  const addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0) return {};
  std::set<std::string> hosts;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      hosts.insert(text.data());
    }
  }
  freeaddrinfo(list);
  return hosts;
}

std::vector<Endpoint> EndpointsOf(const std::string& address) {
  const std::optional<HostPort> parsed = HostPort::Parse(address);
  // gRPC would hand even loopback to $https_proxy, for which it means another machine.
  if (!NamesAHost(address)) return {{.target = address, .direct = parsed && parsed->IsLoopback()}};
  // One family only, or a machine with both would count twice.
  std::set<std::string> hosts = LookUp(parsed->host, AF_INET);
  if (hosts.empty()) hosts = LookUp(parsed->host, AF_INET6);
  if (hosts.size() < 2) return {{.target = address}};
  std::vector<Endpoint> endpoints;
  endpoints.reserve(hosts.size());
  for (const std::string& host : hosts) {
    endpoints.push_back({HostPort{host, parsed->port}.Text(), address, /*direct=*/true});
  }
  return endpoints;
}

}  // namespace

bool NamesAHost(const std::string& address) {
  const std::optional<HostPort> parsed = HostPort::Parse(address);
  return parsed && !parsed->IsNumeric() && !parsed->IsLoopback();
}

std::vector<Endpoint> Resolve(const std::vector<std::string>& addresses) {
  std::vector<Endpoint> all;
  for (const std::string& address : addresses) {
    for (const Endpoint& endpoint : EndpointsOf(address)) {
      if (std::ranges::count(all, endpoint) == 0) all.push_back(endpoint);
    }
  }
  return all;
}

}  // namespace mxq
