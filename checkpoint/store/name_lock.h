// Keeps processes, on any machine, from working on the same files of a folder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"

namespace mxq::checkpoint {

struct Claim {
  std::optional<std::set<Path>> names;  // If this is not set, the whole folder.
  // If this is set, a claim that overlaps another's calls it and waits. If not, it is refused.
  std::function<void()> on_wait;
};

// Each name stands for one byte of a lock file. The kernel, or an NFS server, frees the bytes of a
// process that dies. Some network file systems have no locks, and there every claim is granted.
class NameLock {
 public:
  // Creates `lock_file` if need be. Null if the claim is refused.
  static absl::StatusOr<std::unique_ptr<NameLock>> Take(const Path& lock_file, const Claim& claim);

  NameLock(const NameLock&) = delete;
  NameLock& operator=(const NameLock&) = delete;
  ~NameLock();

 private:
  explicit NameLock(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
};

}  // namespace mxq::checkpoint
