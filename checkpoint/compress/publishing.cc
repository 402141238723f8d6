#include "mxq/checkpoint/compress/publishing.h"

#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/permissions.h"

namespace mxq::checkpoint {

absl::Status AddSource(Sources& sources, const Path& name, const Path& source) {
  const auto [entry, is_new] = sources.emplace(name, source);
  if (is_new) return absl::OkStatus();
  return InvalidArgument("%s and %s would both become %s; move one of them away",
                         Quoted(entry->second.native()), Quoted(source.native()),
                         Quoted(name.native()));
}

absl::StatusOr<Sizes> PublishLike(const Tree& like, const Sources& sources, const Output& output,
                                  const Inputs& inputs, const Path& keystone,
                                  const Producer& produce) {
  std::vector<Path> folders = like.folders;
  if (like.is_folder) folders.emplace_back();
  Sizes sizes;
  const Producer produce_alike = [&](const Path& staged) {
    for (const Path& folder : folders) {
      MXQ_RETURN_IF_ERROR(PrepareEntry(staged, folder / "").status());
      MXQ_RETURN_IF_ERROR(CopyPermissions(Under(like.root, folder), Under(staged, folder)));
    }
    MXQ_RETURN_IF_ERROR(produce(staged));
    for (const auto& [name, source] : sources) {
      MXQ_RETURN_IF_ERROR(CopyPermissions(Under(like.root, source), Under(staged, name)));
    }
    for (const Path& folder : folders) MXQ_RETURN_IF_ERROR(SyncFolder(Under(staged, folder)));
    MXQ_ASSIGN_OR_RETURN(sizes.input, CountBytesUnder(like.root));
    MXQ_ASSIGN_OR_RETURN(sizes.output, CountBytesUnder(staged));
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(like.is_folder ? PublishFolder(output, inputs, keystone, produce_alike)
                                     : PublishFile(output, inputs, produce_alike));
  return sizes;
}

}  // namespace mxq::checkpoint
