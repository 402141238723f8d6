// One file, or all that is in a folder, for the commands that take either.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

struct Tree {
  bool Has(const Path& file) const { return std::ranges::binary_search(files, file); }

  Path root;
  bool is_folder = false;
  std::vector<Path> files;    // Within the root, sorted. A lone file has the empty name.
  std::vector<Path> folders;  // Likewise, each before those in it.
};

// Follows links, and includes hidden files, but for those that ListContents leaves out.
absl::StatusOr<Tree> ListTree(const Path& root);

// The path of a tree's file under `root`.
inline Path Under(const Path& root, const Path& name) { return name.empty() ? root : root / name; }

// The size of a file, or of all that ListTree finds in a folder.
absl::StatusOr<int64_t> CountBytesUnder(const Path& root);

// By its name. A lone file is always taken for one.
inline bool IsSafetensors(const Path& name) {
  return name.empty() || (name.extension() == ".safetensors" && !IsAppleDouble(name));
}

}  // namespace mxq::checkpoint
