#include "mxq/checkpoint/store/staged_output.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/renames.h"
#include "mxq/checkpoint/store/stage.h"

namespace mxq::checkpoint {
namespace {

// Runs `produce` on a hidden path, for the output that Stage::OpenFor names, and then `publish`.
absl::Status StageFor(const Path& parent, const Path& name, const Inputs& inputs,
                      const Producer& produce, const Producer& publish) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::OpenFor(parent, name));
  const Path staged = stage->path() / kStagedName;
  MXQ_RETURN_IF_ERROR(produce(staged));
  MXQ_RETURN_IF_ERROR(inputs.CheckUnchanged());
  const auto signals = HoldOffSignals();
  return publish(staged);
}

// Looks at the empty file once it is out of others' reach, since one may just have replaced it.
absl::Status ReplaceEmptyFile(const Path& staged, const Path& destination) {
  const Path aside = staged.parent_path() / "empty";
  Renames renames;
  MXQ_RETURN_IF_ERROR(renames.Add(destination, aside));
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(aside));
  if (bytes > 0) {
    return absl::AlreadyExistsError(Quoted(destination.native()) +
                                    " was filled while the output was being written");
  }
  MXQ_RETURN_IF_ERROR(renames.Add(staged, destination));
  return renames.Commit();
}

// The entries are about to lose the shelter of their folder.
absl::Status KeepEntriesPrivate(const Path& filled, const std::vector<Path>& entries,
                                const Path& destination) {
  MXQ_ASSIGN_OR_RETURN(const bool would_expose, IsMoreReadable(destination, filled));
  if (!would_expose) return absl::OkStatus();
  for (const Path& name : entries) MXQ_RETURN_IF_ERROR(KeepPrivate(filled, filled / name));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadyToPublish(const Inputs& inputs, const Path& staged) {
  MXQ_RETURN_IF_ERROR(inputs.CheckUnchanged());
  for (const auto& [input, stamp] : inputs.stamps())
    MXQ_RETURN_IF_ERROR(KeepPrivate(input, staged));
  return absl::OkStatus();
}

absl::Status PublishFile(const Output& output, const Inputs& inputs, const Producer& produce) {
  const Path& path = output.path;
  MXQ_ASSIGN_OR_RETURN(const bool was_there, FindReplacedFile(output, inputs));
  return StageFor(FolderOf(path), path.filename(), inputs, produce, [&](const Path& staged) {
    if (!was_there && !output.force) return MoveToNewName(staged, path);
    MXQ_ASSIGN_OR_RETURN(const bool is_there, FindReplacedFile(output, inputs));
    if (output.force) return MoveOver(staged, path);
    return is_there ? ReplaceEmptyFile(staged, path) : MoveToNewName(staged, path);
  });
}

absl::Status PublishFolder(const Output& output, const Inputs& inputs, const Path& keystone,
                           const Producer& produce) {
  const Producer create_and_produce = [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(CreateFolders(staged).status());
    return produce(staged);
  };
  MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(output.path));
  if (!exists) {
    const Path path = output.path.has_filename() ? output.path : output.path.parent_path();
    return StageFor(FolderOf(path), path.filename(), inputs, create_and_produce,
                    [&](const Path& staged) { return MoveToNewName(staged, path); });
  }
  MXQ_ASSIGN_OR_RETURN(const Storage::Lock lock, StorageOf(output.path).LockFolder(output.path));
  MXQ_RETURN_IF_ERROR(FindReplacedEntries(output, inputs).status());
  return StageFor(output.path, /*name=*/"", inputs, create_and_produce,
                  [&](const Path& staged) { return Refill(output, inputs, staged, keystone); });
}

absl::Status Refill(const Output& output, const Inputs& inputs, const Path& filled,
                    const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> leaving, FindReplacedEntries(output, inputs));
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> arriving, ListContents(filled));
  MXQ_RETURN_IF_ERROR(KeepEntriesPrivate(filled, arriving, output.path));
  std::ranges::partition(leaving, [&](const Path& name) { return name == keystone; });
  std::ranges::partition(arriving, [&](const Path& name) { return name != keystone; });

  const auto signals = HoldOffSignals();
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> bin, Stage::Open(output.path));
  Renames renames;
  for (const Path& name : leaving) {
    MXQ_RETURN_IF_ERROR(renames.Add(output.path / name, bin->path() / name));
  }
  for (const Path& name : arriving) {
    if (name == keystone) MXQ_RETURN_IF_ERROR(SyncFolder(output.path));
    MXQ_RETURN_IF_ERROR(renames.Add(filled / name, output.path / name));
  }
  return renames.Commit();
}

}  // namespace mxq::checkpoint
