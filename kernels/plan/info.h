// What an engine says of itself, in this process or behind a server.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mxq {

// The version of this build, such as "1.2.3".
const char* Version();

struct DeviceInfo {
  std::string name;           // As --device takes it: "cpu" or "cuda:0".
  std::string description;    // For people: "NVIDIA H100 80GB HBM3".
  int64_t memory_bytes = 0;   // All of the device's memory.
  int64_t staging_bytes = 0;  // What calls in flight may occupy.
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
};

struct ServerInfo {
  std::string version;
  std::vector<DeviceInfo> devices;
  Limits limits;
  // Each option that specs may name, as "element:e4m3" or "rule:floor".
  std::vector<std::string> features;
};

// The version, limits and features of this build, with `devices`.
ServerInfo DescribeBuild(std::vector<DeviceInfo> devices);

}  // namespace mxq
