// One file, or all that is in a folder, for the commands that take either.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file.h"
#include "mxq/client/checkpoint/staged_output.h"

namespace mxq::checkpoint {

struct Tree {
  Path root;
  bool is_folder = false;
  std::vector<Path> files;    // Within the root, sorted. A lone file has the empty name.
  std::vector<Path> folders;  // Likewise, each before those in it.
};

// Follows links, and includes hidden files.
absl::StatusOr<Tree> ListTree(const Path& root);

// The path of a tree's file under `root`.
inline Path Under(const Path& root, const Path& name) { return name.empty() ? root : root / name; }

// By its name. A lone file is always taken for one.
inline bool IsSafetensors(const Path& name) {
  return name.empty() || name.extension() == ".safetensors";
}

// PublishFile or PublishFolder, as `like` is. `produce` finds its folders made.
absl::Status PublishTree(const Tree& like, const Path& destination, const Path& keystone,
                         const Producer& produce);

}  // namespace mxq::checkpoint
