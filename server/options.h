// What an operator can set. docs/operations.md has the flags.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mxq::server {

// Paths of files, each empty if it is not used.
struct Security {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;

  bool authenticates() const { return !tls_client_ca.empty() || !token_file.empty(); }
};

struct CallLimits {
  int max_streams = 128;
  std::chrono::seconds queue_timeout{30};
  std::chrono::seconds idle_timeout{60};
};

// Addresses are HOST:PORT, where port 0 takes any free one. Those of gRPC may be unix:PATH.
struct ServerOptions {
  std::vector<std::string> listen = {"127.0.0.1:50051"};
  std::string metrics_listen = "127.0.0.1:9464";
  std::string health_listen;  // Empty for none.
  Security security;
  CallLimits limits;
  // On each device. By default, an eighth of its free memory.
  std::optional<int64_t> resident_bytes;
};

}  // namespace mxq::server
