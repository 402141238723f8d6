#include "mxq/client/checkpoint/staged_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

namespace fs = std::filesystem;

// The hidden folders that now exist.
struct Stages {
  std::mutex mutex;
  std::set<Path> folders;
};

Stages& AllStages() {
  static auto* const stages = new Stages;  // Never destroyed: a signal may arrive during exit.
  return *stages;
}

void RemoveStage(const Path& folder) {
  std::error_code error;
  do {
    fs::remove_all(folder, error);
  } while (error == std::errc::directory_not_empty);  // Its producer has just added a file.
}

// Runs `produce` on a hidden path in `parent`, then `publish`, which no signal interrupts.
absl::Status StageIn(const Path& parent, const Path& name, const Producer& produce,
                     const Producer& publish) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Open(parent));
  MXQ_RETURN_IF_ERROR(produce(stage->path() / name));
  const std::scoped_lock lock(AllStages().mutex);
  MXQ_RETURN_IF_ERROR(publish(stage->path() / name));
  SyncFolder(parent);  // The user may now delete the source.
  return absl::OkStatus();
}

absl::Status StageBeside(const Path& destination, const Producer& produce) {
  return StageIn(destination.has_parent_path() ? destination.parent_path() : ".",
                 destination.filename(), produce,
                 [&](const Path& staged) { return Move(staged, destination); });
}

absl::Status MoveEntries(const Path& from, const Path& to, const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, ListFolder(from));
  std::ranges::partition(names, [&](const Path& name) { return name != keystone; });
  for (const Path& name : names) {
    if (!Exists(to / name)) continue;
    return absl::AlreadyExistsError(Quoted((to / name).native()) +
                                    " appeared while the output was being written");
  }
  for (const Path& name : names) MXQ_RETURN_IF_ERROR(Move(from / name, to / name));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stage>> Stage::Open(const Path& parent) {
  const std::scoped_lock lock(AllStages().mutex);
  std::string folder = parent / ".mxq-partial-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return FileStatus(LastError(), "write in", parent);
  AllStages().folders.insert(folder);
  return std::unique_ptr<Stage>(new Stage(folder));
}

Stage::~Stage() {
  const std::scoped_lock lock(AllStages().mutex);
  RemoveStage(path_);
  AllStages().folders.erase(path_);
}

absl::Status Move(const Path& from, const Path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return FileStatus(error, "create", to);
}

void SyncFolder(const Path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

absl::Status CheckEmpty(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, ListFolder(folder));
  std::erase(names, "lost+found");  // A fresh volume has one.
  if (names.empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat("the output folder %s is not empty: it holds %s",
                                                  Quoted(folder.native()),
                                                  Quoted(names.front().native())));
}

absl::Status PublishFile(const Path& destination, std::span<const Path> sources,
                         const Producer& produce) {
  std::error_code absent;
  for (const Path& source : sources) {
    if (fs::equivalent(source, destination, absent)) {
      return InvalidArgument("the output %s is the same file as the input %s",
                             Quoted(destination.native()), Quoted(source.native()));
    }
  }
  const fs::file_status existing = fs::symlink_status(destination, absent);
  if (!destination.has_filename() || (fs::exists(existing) && !fs::is_regular_file(existing))) {
    return InvalidArgument("the output %s is a folder, link or device; expected a file's name",
                           Quoted(destination.native()));
  }
  return StageBeside(destination, produce);
}

absl::Status PublishFolder(const Path& destination, const Path& keystone, const Producer& produce) {
  const Producer create_and_produce = [&](const Path& staged) {
    std::error_code error;
    fs::create_directory(staged, error);
    return error ? FileStatus(error, "create", destination) : produce(staged);
  };
  std::error_code absent;
  if (!fs::exists(destination, absent)) {
    const bool ends_in_slash = !destination.has_filename();
    return StageBeside(ends_in_slash ? destination.parent_path() : destination, create_and_produce);
  }
  MXQ_RETURN_IF_ERROR(CheckEmpty(destination));
  return StageIn(destination, "output", create_and_produce,
                 [&](const Path& staged) { return MoveEntries(staged, destination, keystone); });
}

void AbandonStagedOutputs() {
  AllStages().mutex.lock();
  std::ranges::for_each(AllStages().folders, RemoveStage);
}

}  // namespace mxq::checkpoint
