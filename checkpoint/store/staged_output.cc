#include "mxq/checkpoint/store/staged_output.h"

#include <memory>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/refill.h"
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
    // Not its parents: a signal may just have removed the stage.
    MXQ_RETURN_IF_ERROR(PrepareEntry(staged.parent_path(), staged.filename() / "").status());
    return produce(staged);
  };
  MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(output.path));
  if (!exists) {
    const Path path = output.path.has_filename() ? output.path : output.path.parent_path();
    return StageFor(FolderOf(path), path.filename(), inputs, create_and_produce,
                    [&](const Path& staged) { return MoveToNewName(staged, path); });
  }
  MXQ_ASSIGN_OR_RETURN(const Storage::Lock lock, StorageOf(output.path).LockFolder(output.path));
  MXQ_RETURN_IF_ERROR(UndoKilledRefills(output.path, keystone));
  MXQ_RETURN_IF_ERROR(FindReplacedEntries(output, inputs).status());
  return StageFor(output.path, /*name=*/"", inputs, create_and_produce,
                  [&](const Path& staged) { return Refill(output, inputs, staged, keystone); });
}

}  // namespace mxq::checkpoint
