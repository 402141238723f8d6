#include "mxq/checkpoint/store/tree.h"

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

absl::Status CheckNoCircle(const Path& root, const Path& folder) {
  for (Path above = folder; !above.empty();) {
    above = above.parent_path();
    MXQ_ASSIGN_OR_RETURN(const bool is_circle, IsSameFile(root / above, root / folder));
    if (is_circle) {
      return InvalidArgument("the link %s leads in a circle", Quoted((root / folder).native()));
    }
  }
  return absl::OkStatus();
}

absl::Status Collect(const Path& within, Tree& tree) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListContents(Under(tree.root, within)));
  for (const Path& name : names) {
    const Path entry = within / name;
    MXQ_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(tree.root / entry));
    if (!is_folder) {
      tree.files.push_back(entry);
    } else {
      MXQ_RETURN_IF_ERROR(CheckNoCircle(tree.root, entry));
      tree.folders.push_back(entry);
      MXQ_RETURN_IF_ERROR(Collect(entry, tree));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tree> ListTree(const Path& root) {
  MXQ_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(root));
  if (!is_folder) return Tree{.root = root, .files = {Path()}};
  Tree tree = {.root = root, .is_folder = true};
  MXQ_RETURN_IF_ERROR(Collect("", tree));
  return tree;
}

absl::StatusOr<int64_t> CountBytesUnder(const Path& root) {
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(root));
  int64_t total = 0;
  for (const Path& name : tree.files) {
    MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(Under(root, name)));
    total += bytes;
  }
  return total;
}

}  // namespace mxq::checkpoint
