#include "mxq/checkpoint/compress/base_chooser.h"

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/store/routes.h"

namespace mxq::checkpoint {

absl::Status BaseChooser::Choose(const Path& name, const Path& destination,
                                 CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const Member namesake, Open(name, manifest.is_opaque));
  MXQ_ASSIGN_OR_RETURN(manifest.base_route, RouteFrom(destination, place_));
  if (!CanBeListed(manifest.base_route)) {
    return InvalidArgument("the path of the base %s is not UTF-8", Quoted(place_.native()));
  }
  for (CompressedTensor& tensor : manifest.tensors) {
    const std::string& wanted = tensor.original.name;
    const bool is_there = namesake.file && namesake.file->tensors().contains(wanted);
    MXQ_ASSIGN_OR_RETURN(const Member holder,
                         is_there || manifest.is_opaque ? namesake : OnlyHolderOf(wanted));
    Offer(holder, tensor);
  }
  return absl::OkStatus();
}

void BaseChooser::Tell(Report& report) const {
  if (gave_any_) {
    report.facts[Fact::kBase] = place_;
    return;
  }
  report.warnings.push_back(
      absl::StrFormat("the output stands alone, since the base %s %s", Quoted(place_.native()),
                      met_a_full_chain_ ? absl::StrFormat("ends a chain of %d", kLongestChain)
                                        : "has no tensor of the same name, shape and type"));
}

absl::StatusOr<BaseChooser::Member> BaseChooser::Open(const Path& name, bool is_opaque) {
  if (members_.contains(name)) return members_[name];
  MXQ_ASSIGN_OR_RETURN(const std::optional<Path> path, FindBaseFile(place_, name));
  if (!path || !CanBeListed(name)) return Member();
  MXQ_ASSIGN_OR_RETURN(auto file, bases_.Open(*path, is_opaque));
  return members_[name] = {*path == place_ ? Path() : name, std::move(file)};
}

absl::StatusOr<BaseChooser::Member> BaseChooser::OnlyHolderOf(const std::string& tensor) {
  if (!holders_) MXQ_RETURN_IF_ERROR(IndexTensors());
  const auto found = holders_->find(tensor);
  if (found == holders_->end() || found->second.empty()) return Member();
  return Open(found->second, /*is_opaque=*/false);
}

// It follows no chain and keeps no file open, since there may be one for each of many ranks.
absl::Status BaseChooser::IndexTensors() {
  holders_.emplace();
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(place_));
  for (const Path& stored : tree.files) {
    const Path name = WithoutCompressedExtension(stored);
    const bool holds_tensors = IsSafetensors(name) || (name != stored && !IsAppleDouble(name));
    if (!tree.is_folder || !holds_tensors) continue;
    MXQ_ASSIGN_OR_RETURN(auto contents, OpenTensorFile(place_ / stored));
    const BaseFile file(std::move(contents), /*chain_length=*/1);
    for (const auto& [tensor, header] : file.tensors()) {
      const auto [entry, is_new] = holders_->try_emplace(tensor, name);
      if (!is_new) entry->second.clear();
    }
  }
  return absl::OkStatus();
}

void BaseChooser::Offer(const Member& member, CompressedTensor& tensor) {
  if (!member.file) return;
  if (member.file->chain_length() == kLongestChain) {
    met_a_full_chain_ = true;
    return;
  }
  tensor.base = member.file->Find(tensor.original, kChunkBytes);
  tensor.base_file = member.name;
  gave_any_ |= tensor.base && tensor.original.bytes > 0;
}

}  // namespace mxq::checkpoint
