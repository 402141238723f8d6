#include "mxq/client/cpp/endpoints.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <optional>

#include "mxq/base/host_port.h"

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

// `known` is the last answer for `address`.
std::vector<Endpoint> EndpointsOf(const std::string& address, std::set<std::string>& known) {
  const std::optional<HostPort> parsed = HostPort::Parse(address);
  // gRPC would hand even loopback to $https_proxy, for which it means another machine.
  if (parsed && parsed->IsLoopback()) return {{.target = address, .direct = true}};
  if (!parsed || parsed->IsNumeric()) return {{.target = address}};
  // One family only, or a machine with both would count twice.
  std::set<std::string> hosts = LookUp(parsed->host, AF_INET);
  if (hosts.empty()) hosts = LookUp(parsed->host, AF_INET6);
  if (!hosts.empty()) known = std::move(hosts);
  if (known.size() < 2) return {{.target = address}};
  std::vector<Endpoint> endpoints;
  endpoints.reserve(known.size());
  for (const std::string& host : known) {
    endpoints.push_back({HostPort{host, parsed->port}.Text(), address, /*direct=*/true});
  }
  return endpoints;
}

}  // namespace

std::vector<Endpoint> Resolver::Resolve() {
  std::vector<Endpoint> all;
  for (const std::string& address : addresses_) {
    for (const Endpoint& endpoint : EndpointsOf(address, hosts_[address])) {
      if (std::ranges::count(all, endpoint) == 0) all.push_back(endpoint);
    }
  }
  return all;
}

}  // namespace mxq
