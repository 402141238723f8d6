// How much of this machine the process may use.
#pragma once

#include <cstdint>
#include <filesystem>

namespace mxq {

// The tightest limits of a process's control groups and of their parents, in cgroup v1 or v2.
struct ContainerLimits {
  // From proc/self/cgroup and sys/fs/cgroup under `root`.
  static ContainerLimits Read(const std::filesystem::path& root = "/");

  int64_t cores = INT64_MAX;  // A quota, rounded up.
  int64_t memory_bytes = INT64_MAX;
};

// The cores of the affinity mask, and the machine's memory; or a container's limit, if that is
// less.
int UsableCores();
int64_t UsableMemory();

}  // namespace mxq
