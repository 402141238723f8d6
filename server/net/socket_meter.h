// How many bytes gRPC has read from each client, which only the kernel can tell.
#pragma once

#include <cstdint>
#include <optional>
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

  // `addresses` are those of the server, with the ports that were taken.
  explicit SocketMeter(const std::vector<std::string>& addresses);

  // Only the difference between two readings has a meaning. It visits each open descriptor.
  std::unordered_map<std::string, int64_t> Read();

  // gRPC then ends its calls, and drops what it holds of them.
  void Disconnect(const std::string& connection);

  int64_t descriptors() const { return descriptors_; }  // At the last reading.

 private:
  std::vector<int> ListDescriptors();
  std::optional<std::string> ConnectionAt(int descriptor) const;  // If it is a client's.

  std::vector<int> ports_;
  std::vector<std::string> socket_paths_;
  int64_t unix_bytes_ = 0;
  int64_t descriptors_ = 0;
};

}  // namespace mxq::server
