// How many bytes gRPC has read from each client, which only the kernel can tell.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace mxq::server {

// For one thread.
class SocketMeter {
 public:
  // What a reading calls the connection of gRPC's `peer`. Those on Unix sockets have no address,
  // and so count as one.
  static std::string ConnectionOf(const std::string& peer);

  explicit SocketMeter(const std::vector<std::string>& listen);

  // Only the difference between two readings has a meaning. It visits each open descriptor.
  std::unordered_map<std::string, int64_t> Read();

  int64_t descriptors() const { return descriptors_; }  // At the last reading.

 private:
  bool IsOurUnixSocket(int descriptor) const;

  std::vector<std::string> socket_paths_;
  int64_t unix_bytes_ = 0;
  int64_t descriptors_ = 0;
};

}  // namespace mxq::server
