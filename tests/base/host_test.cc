#include "mxq/base/host.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <utility>

namespace mxq::test {
namespace {

using testing::Pair;

// The cores and memory of a process with these lines in /proc/self/cgroup, and these `files`.
std::pair<int64_t, int64_t> LimitsOf(const std::string& memberships,
                                     const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "mxq-host-" + std::to_string(getpid());
  std::filesystem::create_directories(root / "proc/self");
  std::ofstream(root / "proc/self/cgroup") << memberships;
  for (const auto& [name, text] : files) {
    const std::filesystem::path file = root / "sys/fs/cgroup" / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }
  const ContainerLimits limits = ContainerLimits::Read(root);
  std::filesystem::remove_all(root);
  return {limits.cores, limits.memory_bytes};
}

TEST(ContainerLimits, AreTheTightestOnTheWayToTheGroup) {
  EXPECT_THAT(LimitsOf("0::/pods/a:b/main\n", {{"pods/cpu.max", "800000 100000"},
                                               {"pods/memory.max", "5000"},
                                               {"pods/a:b/cpu.max", "250000 100000"},
                                               {"pods/a:b/memory.max", "max"},
                                               {"pods/a:b/main/cpu.max", "max 100000"},
                                               {"pods/a:b/main/memory.max", "9000"},
                                               {"pods/other/memory.max", "1000"}}),
              Pair(3, 5000));
}

TEST(ContainerLimits, AreAtTheTopInANamespace) {
  EXPECT_THAT(
      LimitsOf("0::/\n",
               {{"cpu.max", "10000 100000"}, {"memory.max", "5000"}, {"memory.high", "4000"}}),
      Pair(1, 4000));
}

TEST(ContainerLimits, AreInAFolderForEachControllerInVersion1) {
  EXPECT_THAT(LimitsOf("4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/\n",
                       {{"cpu,cpuacct/cpu.cfs_quota_us", "200000"},
                        {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                        {"memory/docker/1f/memory.limit_in_bytes", "7000"}}),
              Pair(2, 7000));
}

TEST(ContainerLimits, MayBeAbsent) {
  EXPECT_THAT(LimitsOf("", {}), Pair(INT64_MAX, INT64_MAX));
  EXPECT_THAT(
      LimitsOf("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
      Pair(INT64_MAX, INT64_MAX));
}

}  // namespace
}  // namespace mxq::test
