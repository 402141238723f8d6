// From the addresses that a user gave to the servers that they stand for.
#pragma once

#include <string>
#include <vector>

namespace mxq {

struct Endpoint {
  std::string target;     // For gRPC.
  std::string authority;  // The name that TLS checks, if that is not the target's.
  bool direct = false;    // Never through a proxy.

  bool operator==(const Endpoint&) const = default;
};

// Whether Resolve may give another answer later.
bool NamesAHost(const std::string& address);

// One endpoint for each address of a host that has several. Anything else is left to gRPC, a name
// that cannot be looked up too, since a proxy may know it. This may block.
std::vector<Endpoint> Resolve(const std::vector<std::string>& addresses);

}  // namespace mxq
