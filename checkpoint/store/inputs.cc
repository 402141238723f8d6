#include "mxq/checkpoint/store/inputs.h"

#include <optional>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

absl::Status CheckNoneAppeared(const Tree& before) {
  MXQ_ASSIGN_OR_RETURN(const Tree now, ListTree(before.root));
  for (const Path& name : now.files) {
    if (before.Has(name)) continue;
    return absl::AbortedError(Quoted((now.root / name).native()) +
                              " appeared while its folder was read");
  }
  return absl::OkStatus();
}

}  // namespace

void Inputs::Add(const File& file) { stamps_.try_emplace(file.path(), file.stamp()); }

void Inputs::Add(const Inputs& others) {
  stamps_.insert(others.stamps_.begin(), others.stamps_.end());
  trees_.insert(trees_.end(), others.trees_.begin(), others.trees_.end());
}

absl::Status Inputs::Add(const Path& file) {
  MXQ_ASSIGN_OR_RETURN(const SharedFile opened, File::Open(file));
  Add(*opened);
  return absl::OkStatus();
}

absl::Status Inputs::Add(const Tree& tree) {
  trees_.push_back(tree);
  for (const Path& name : tree.files) MXQ_RETURN_IF_ERROR(Add(Under(tree.root, name)));
  return absl::OkStatus();
}

absl::Status Inputs::CheckUnchanged() const {
  for (const auto& [path, stamp] : stamps_) {
    // Opening, unlike stat, makes an NFS client ask its server.
    MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
    if (file->stamp() == stamp) continue;
    return absl::AbortedError(Quoted(path.native()) + " changed while it was read");
  }
  for (const Tree& tree : trees_) MXQ_RETURN_IF_ERROR(CheckNoneAppeared(tree));
  return absl::OkStatus();
}

absl::Status Inputs::CheckNoneIs(const std::vector<Path>& outputs) const {
  std::map<FileId, Path> existing;
  for (const Path& output : outputs) {
    MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> id, IdOf(output));
    if (id) existing.emplace(*id, output);
  }
  if (existing.empty()) return absl::OkStatus();
  for (const auto& [input, stamp] : stamps_) {
    MXQ_ASSIGN_OR_RETURN(const std::optional<FileId> id, IdOf(input));
    if (!id || !existing.contains(*id)) continue;
    return InvalidArgument("the output %s is the same file as the input %s",
                           Quoted(existing.at(*id).native()), Quoted(input.native()));
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
