#include "mxq/client/checkpoint/tree.h"

#include <algorithm>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

namespace fs = std::filesystem;

absl::Status CheckNoCircle(const Path& root, const Path& folder) {
  std::error_code unreadable;  // Listing will say why.
  for (Path above = folder; !above.empty();) {
    above = above.parent_path();
    if (fs::equivalent(root / above, root / folder, unreadable)) {
      return InvalidArgument("the link %s leads in a circle", Quoted((root / folder).native()));
    }
  }
  return absl::OkStatus();
}

absl::Status Collect(const Path& within, Tree& tree) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListFolder(Under(tree.root, within)));
  for (const Path& name : names) {
    const Path entry = within / name;
    if (std::error_code unreadable; !fs::is_directory(tree.root / entry, unreadable)) {
      tree.files.push_back(entry);
    } else if (entry != "lost+found") {
      MXQ_RETURN_IF_ERROR(CheckNoCircle(tree.root, entry));
      tree.folders.push_back(entry);
      MXQ_RETURN_IF_ERROR(Collect(entry, tree));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tree> ListTree(const Path& root) {
  if (std::error_code absent; !fs::is_directory(root, absent)) return Tree{root, false, {Path()}};
  Tree tree = {.root = root, .is_folder = true};
  MXQ_RETURN_IF_ERROR(Collect("", tree));
  return tree;
}

absl::Status PublishTree(const Tree& like, const Path& destination, const Path& keystone,
                         const Producer& produce) {
  if (!like.is_folder) return PublishFile(destination, {&like.root, 1}, produce);
  return PublishFolder(destination, keystone, [&](const Path& staged) {
    for (const Path& folder : like.folders) {
      MXQ_RETURN_IF_ERROR(PrepareEntry(staged, folder / "").status());
    }
    MXQ_RETURN_IF_ERROR(produce(staged));
    for (const Path& folder : like.folders) SyncFolder(staged / folder);
    SyncFolder(staged);
    return absl::OkStatus();
  });
}

}  // namespace mxq::checkpoint
