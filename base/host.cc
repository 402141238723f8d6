#include "mxq/base/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace mxq {
namespace {

namespace fs = std::filesystem;

// Zero if the file is absent, or says "max".
int64_t NumberIn(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

// A group has the files of one version only, and only those of its controllers.
void Tighten(ContainerLimits& limits, const fs::path& group) {
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    const int64_t bytes = NumberIn(group / file);
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
  int64_t quota = NumberIn(group / "cpu.cfs_quota_us");
  int64_t period = NumberIn(group / "cpu.cfs_period_us");
  std::ifstream(group / "cpu.max") >> quota >> period;
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, (quota - 1) / period + 1);
}

}  // namespace

ContainerLimits ContainerLimits::Read(const fs::path& root) {
  ContainerLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // ID:CONTROLLERS:PATH, with no controllers in v2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    // A container may see its own group at the top, under a path that is the host's.
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    Tighten(limits, group);
    for (const fs::path& name : fs::path(fields[2]).relative_path()) Tighten(limits, group /= name);
  }
  return limits;
}

int UsableCores() {
  cpu_set_t mask;
  const int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                            ? CPU_COUNT(&mask)
                            : std::max<int>(1, std::thread::hardware_concurrency());
  return static_cast<int>(std::min(cores, ContainerLimits::Read().cores));
}

int64_t UsableMemory() {
  const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(bytes, ContainerLimits::Read().memory_bytes);
}

}  // namespace mxq
