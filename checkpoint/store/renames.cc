#include "mxq/checkpoint/store/renames.h"

#include "absl/cleanup/cleanup.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {

using enum Storage::Target;

Renames::~Renames() {
  // The failure that calls for this is the one to report.
  for (; !done_.empty(); done_.pop_back()) {
    const auto& [from, to] = done_.back();
    StorageOf(to).Rename(to, from, kMustBeNew).IgnoreError();
  }
}

absl::Status Renames::Add(const Path& from, const Path& to) {
  MXQ_RETURN_IF_ERROR(StorageOf(to).Rename(from, to, kMustBeNew));
  done_.emplace_back(from, to);
  return absl::OkStatus();
}

absl::Status Renames::Commit() {
  if (!done_.empty()) MXQ_RETURN_IF_ERROR(SyncFolder(FolderOf(done_.back().second)));
  done_.clear();
  return absl::OkStatus();
}

absl::Status MoveToNewName(const Path& from, const Path& to) {
  Renames renames;
  MXQ_RETURN_IF_ERROR(renames.Add(from, to));
  return renames.Commit();
}

absl::Status MoveOver(const Path& from, const Path& to) {
  Storage& storage = StorageOf(to);
  const Path earlier = from.native() + ".earlier";
  const bool can_put_back = storage.Link(to, earlier);
  const absl::Cleanup forget = [&] { RemoveAlone(earlier).IgnoreError(); };
  MXQ_RETURN_IF_ERROR(storage.Rename(from, to, kReplace));
  absl::Status synced = SyncFolder(FolderOf(to));
  if (synced.ok()) return synced;
  storage.Rename(to, from, kReplace).IgnoreError();
  if (can_put_back) storage.Rename(earlier, to, kReplace).IgnoreError();
  return synced;
}

}  // namespace mxq::checkpoint
