#include "mxq/checkpoint/store/refill.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/renames.h"
#include "mxq/checkpoint/store/stage.h"

namespace mxq::checkpoint {
namespace {

// A refill's stage has these, and under kStagedName the entries that have yet to arrive.
constexpr char kGoneName[] = "gone";
constexpr char kTagsName[] = "tags";  // Of all that were to arrive.

// It stays the same when the entry moves, and only then.
absl::StatusOr<std::string> TagOf(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const Entry entry, EntryAt(path));
  MXQ_ASSIGN_OR_RETURN(const std::string mark, MarkFor(path));
  return absl::StrCat("[", entry.id.second, " ", mark, "]");
}

absl::Status WriteTags(const Path& filled, const std::vector<Path>& names, const Path& stage) {
  std::string tags;
  for (const Path& name : names) {
    MXQ_ASSIGN_OR_RETURN(const std::string tag, TagOf(filled / name));
    tags += tag;
  }
  return WriteTextFile(stage / kTagsName, tags);
}

// The entries are about to lose the shelter of their folder.
absl::Status KeepEntriesPrivate(const Path& filled, const std::vector<Path>& entries,
                                const Path& destination) {
  MXQ_ASSIGN_OR_RETURN(const bool would_expose, IsMoreReadable(destination, filled));
  if (!would_expose) return absl::OkStatus();
  for (const Path& name : entries) MXQ_RETURN_IF_ERROR(KeepPrivate(filled, filled / name));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Path>> ListKeystoneLast(const Path& folder, const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, ListContents(folder));
  std::ranges::partition(names, [&](const Path& name) { return name != keystone; });
  return names;
}

absl::StatusOr<bool> IsOfARefill(const Path& stage) {
  MXQ_ASSIGN_OR_RETURN(const EntryType type, TypeOf(stage));
  MXQ_ASSIGN_OR_RETURN(const EntryType gone, TypeOf(stage / kGoneName));
  return type == EntryType::kFolder && gone == EntryType::kFolder;
}

absl::StatusOr<bool> IsHalfway(const Path& stage) {
  MXQ_ASSIGN_OR_RETURN(const EntryType type, TypeOf(stage / kStagedName));
  if (type != EntryType::kFolder) return false;
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> waiting, ListContents(stage / kStagedName));
  return waiting.empty() ? false : Exists(stage / kTagsName);
}

// On NFS a rename is a link and then an unlink, so a kill can leave both names.
absl::Status MoveBack(const Path& from, const Path& to, Renames& renames) {
  MXQ_ASSIGN_OR_RETURN(const bool has_both_names, IsSameFile(from, to));
  if (has_both_names) return RemoveAlone(from);
  absl::Status moved = renames.Add(from, to);
  if (!absl::IsAlreadyExists(moved)) return moved;
  return absl::AlreadyExistsError(absl::StrFormat(
      "a killed mxq set %s aside, and %s is now in its place; move one of them away",
      Quoted(from.native()), Quoted(to.native())));
}

// A process that dies here leaves the refill halfway, as it found it.
absl::Status Undo(const Path& stage, const Path& folder, const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(const std::string tags, ReadTextFile(stage / kTagsName));
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> present, ListContents(folder));
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> gone, ListKeystoneLast(stage / kGoneName, keystone));
  Renames renames;
  for (const Path& name : present) {
    MXQ_ASSIGN_OR_RETURN(const std::string tag, TagOf(folder / name));
    if (!absl::StrContains(tags, tag)) continue;
    MXQ_RETURN_IF_ERROR(MoveBack(folder / name, stage / kStagedName / name, renames));
  }
  for (const Path& name : gone) {
    MXQ_RETURN_IF_ERROR(MoveBack(stage / kGoneName / name, folder / name, renames));
  }
  return renames.Commit();
}

}  // namespace

absl::Status Refill(const Output& output, const Inputs& inputs, const Path& filled,
                    const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> leaving, FindReplacedEntries(output, inputs));
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> arriving, ListKeystoneLast(filled, keystone));
  MXQ_RETURN_IF_ERROR(KeepEntriesPrivate(filled, arriving, output.path));
  std::ranges::partition(leaving, [&](const Path& name) { return name == keystone; });

  const auto signals = HoldOffSignals();
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Open(output.path));
  const Path gone = stage->path() / kGoneName;
  const Path waiting = stage->path() / kStagedName;
  MXQ_RETURN_IF_ERROR(CreateFolders(gone).status());
  MXQ_RETURN_IF_ERROR(WriteTags(filled, arriving, stage->path()));
  Renames renames;
  MXQ_RETURN_IF_ERROR(renames.Add(filled, waiting));
  MXQ_RETURN_IF_ERROR(SyncFolder(stage->path()));
  for (const Path& name : leaving)
    MXQ_RETURN_IF_ERROR(renames.Add(output.path / name, gone / name));
  for (const Path& name : arriving) {
    if (name == keystone) MXQ_RETURN_IF_ERROR(SyncFolder(output.path));
    MXQ_RETURN_IF_ERROR(renames.Add(waiting / name, output.path / name));
  }
  return renames.Commit();
}

absl::Status UndoKilledRefills(const Path& folder, const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> names, ListFolder(folder));
  for (const Path& name : names) {
    if (!name.native().starts_with(kStagePrefix)) continue;
    const Path stage = folder / name;
    const absl::StatusOr<bool> is_ours = IsOfARefill(stage);
    if (absl::IsPermissionDenied(is_ours.status())) continue;  // It is another user's.
    MXQ_RETURN_IF_ERROR(is_ours.status());
    if (!*is_ours) continue;
    const absl::StatusOr<Storage::Lock> lock = StorageOf(stage).LockFolder(stage);
    if (absl::IsUnavailable(lock.status())) continue;  // Its process lives.
    MXQ_RETURN_IF_ERROR(lock.status());
    MXQ_ASSIGN_OR_RETURN(const bool is_halfway, IsHalfway(stage));
    if (is_halfway) MXQ_RETURN_IF_ERROR(Undo(stage, folder, keystone));
    RemoveAll(stage).IgnoreError();  // At worst the space stays taken.
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
