// From the addresses that a user gave to the servers that they stand for.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace mxq {

struct Endpoint {
  std::string target;     // For gRPC.
  std::string authority;  // The name that TLS checks, if that is not the target's.
  bool direct = false;    // Never through a proxy.

  bool operator==(const Endpoint&) const = default;
};

class Resolver {
 public:
  explicit Resolver(std::vector<std::string> addresses) : addresses_(std::move(addresses)) {}

  // One endpoint for each address of a host that has several. Anything else is left to gRPC. A name
  // that cannot be looked up keeps its last answer; if it has none, a proxy may know it. This may
  // block.
  std::vector<Endpoint> Resolve();

 private:
  const std::vector<std::string> addresses_;
  std::map<std::string, std::set<std::string>> hosts_;  // By address.
};

}  // namespace mxq
