// What an engine says of itself, in this process or behind a server.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mxq {

// The version of this build, such as "1.2.3".
const char* Version();

struct DeviceInfo {
  std::string name;                  // As --device takes it: "cpu" or "cuda:0".
  std::string description;           // For people: "NVIDIA H100 80GB HBM3".
  int64_t memory_bytes = 0;          // All of the device's memory.
  int64_t staging_limit_bytes = 0;   // What calls in flight may occupy.
  int64_t resident_limit_bytes = 0;  // What resident tensors may occupy.
  std::string warning;               // Why it is slower than it could be. Mostly empty.
};

struct Limits {
  int64_t max_rank = 0;
  int64_t max_values = 0;
  int64_t max_groups = 0;
  int64_t max_tiled_rows = 0;
  int64_t max_tiled_cols = 0;
  // These are zero where there is no wire.
  int64_t max_request_bytes = 0;
  int64_t max_unary_response_bytes = 0;
  int64_t max_scales_ahead_bytes = 0;
  int64_t max_spec_bytes = 0;
  int64_t max_streams = 0;
  int64_t max_queued_calls = 0;
  int64_t max_queue_seconds = 0;
  int64_t max_idle_seconds = 0;
  int64_t max_resident_tensors = 0;
  int64_t max_ttl_seconds = 0;
};

struct ServerInfo {
  std::string version;
  std::vector<DeviceInfo> devices;
  Limits limits;
  // Each operation, as "operation:matmul", and each option that specs may name, as "rule:floor".
  std::vector<std::string> features;
  std::string instance;  // Of a server: random, and new with each start.
  std::string address;   // Of a server, as the client that asked reaches it.
};

// A tensor that a server keeps in device memory.
struct TensorInfo {
  std::string name;
  int64_t size_bytes = 0;
  std::string device;
  int64_t ttl_seconds = 0;  // How long it lives after its last use.
};

}  // namespace mxq
