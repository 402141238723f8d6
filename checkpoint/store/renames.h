// Puts files in their places, so that they stay there through a power cut.
#pragma once

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

// Renames that replace nothing, and are all taken back unless Commit succeeds.
class Renames {
 public:
  Renames() = default;
  Renames(const Renames&) = delete;
  Renames& operator=(const Renames&) = delete;
  ~Renames();

  // AlreadyExists if `to` does, however lately it came.
  absl::Status Add(const Path& from, const Path& to);

  // Syncs the folder that the last rename led to, after which the user may delete the source.
  absl::Status Commit();

 private:
  std::vector<std::pair<Path, Path>> done_;
};

// One such rename.
absl::Status MoveToNewName(const Path& from, const Path& to);

// Replaces any file `to` in one step, and syncs. If that fails, both files are where they were.
// `from` must be in a folder of the caller's own.
absl::Status MoveOver(const Path& from, const Path& to);

}  // namespace mxq::checkpoint
