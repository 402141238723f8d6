#include "mxq/client/checkpoint/staged_output.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

namespace fs = std::filesystem;

// The hidden folders that now exist.
struct Stages {
  std::recursive_mutex mutex;  // A thread may run out of memory while it holds this.
  std::set<Path> folders;
};

Stages& AllStages() {
  static auto* const stages = new Stages;  // Never destroyed: a signal may arrive during exit.
  return *stages;
}

Path FolderOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

// Gives errno, or 0. Unlike fs::remove_all, it works when memory has run out.
int RemoveTree(int parent, const char* name) {
  const int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder < 0) return unlinkat(parent, name, 0) == 0 || errno == ENOENT ? 0 : errno;
  int error = 0;
  alignas(dirent64) std::array<char, 1024> entries;
  ssize_t size = 0;
  while ((size = getdents64(folder, entries.data(), entries.size())) > 0) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry->d_reclen;
      const std::string_view entry_name = entry->d_name;
      if (entry_name == "." || entry_name == "..") continue;
      if (const int failed = RemoveTree(folder, entry->d_name); failed != 0) error = failed;
    }
  }
  if (size < 0) error = errno;
  close(folder);
  return error != 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0 ? error : errno;
}

void RemoveStage(const Path& folder) {
  for (int tries_left = 3; tries_left > 0;) {
    const int error = RemoveTree(AT_FDCWD, folder.c_str());
    if (error == 0) return;
    if (error != ENOTEMPTY) --tries_left;  // Or its producer has added a file.
  }
}

// Of a rename. The failure that calls for this is the one to report.
void Undo(const Path& from, const Path& to) {
  std::error_code ignored;
  fs::rename(to, from, ignored);
}

// Runs `produce` on a hidden path in `parent`, then `publish`, which no signal interrupts.
absl::Status StageIn(const Path& parent, const Path& name, const Producer& produce,
                     const Producer& publish) {
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Open(parent));
  MXQ_RETURN_IF_ERROR(produce(stage->path() / name));
  const std::scoped_lock lock(AllStages().mutex);
  return publish(stage->path() / name);
}

// Gives the file at `destination` a second name first, to put it back by if the move is undone.
absl::Status Replace(const Path& staged, const Path& destination) {
  const Path stage = staged.parent_path();
  const Path earlier = stage / stage.filename();  // Not the output's own name.
  const bool kept = link(destination.c_str(), earlier.c_str()) == 0;
  absl::Status moved = Move(staged, destination);
  if (!moved.ok() && kept) Undo(destination, earlier);
  return moved;
}

absl::Status StageBeside(const Path& destination, const Producer& produce) {
  return StageIn(FolderOf(destination), destination.filename(), produce,
                 [&](const Path& staged) { return Replace(staged, destination); });
}

absl::Status MoveEntries(const Path& from, const Path& to, const Path& keystone) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> names, ListFolder(from));
  std::ranges::partition(names, [&](const Path& name) { return name != keystone; });
  for (const Path& name : names) {
    MXQ_ASSIGN_OR_RETURN(const bool appeared, Exists(to / name));
    if (!appeared) continue;
    return absl::AlreadyExistsError(Quoted((to / name).native()) +
                                    " appeared while the output was being written");
  }
  for (auto name = names.begin(); name != names.end(); ++name) {
    absl::Status moved = Move(from / *name, to / *name);
    if (moved.ok()) continue;
    for (const Path& arrived : std::span(names.begin(), name)) Undo(from / arrived, to / arrived);
    return moved;
  }
  return absl::OkStatus();
}

absl::Status CheckNoneIs(std::span<const Path> sources, const Path& destination) {
  for (const Path& source : sources) {
    MXQ_ASSIGN_OR_RETURN(const bool is_source, IsSameFile(source, destination));
    if (is_source) {
      return InvalidArgument("the output %s is the same file as the input %s",
                             Quoted(destination.native()), Quoted(source.native()));
    }
  }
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
  MXQ_RETURN_IF_ERROR(FileStatus(error, "create", to));
  absl::Status synced = SyncFolder(FolderOf(to));  // After which the user may delete the source.
  if (!synced.ok()) Undo(from, to);
  return synced;
}

absl::Status SyncFolder(const Path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  // A folder may be writable and not readable, and some file systems sync only files.
  constexpr std::array kCannot = {EACCES, EPERM, EBADF, EINVAL, ENOSYS, ENOTSUP};
  if (std::ranges::count(kCannot, error) > 0) return absl::OkStatus();
  return FileStatus({error, std::generic_category()}, "sync the folder", folder);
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
  MXQ_RETURN_IF_ERROR(CheckNoneIs(sources, destination));
  MXQ_ASSIGN_OR_RETURN(const fs::file_type type, TypeOf(destination));
  if (!destination.has_filename() ||
      (type != fs::file_type::not_found && type != fs::file_type::regular)) {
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
  MXQ_ASSIGN_OR_RETURN(const bool exists, Exists(destination));
  if (!exists) {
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
