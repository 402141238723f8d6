#include "mxq/checkpoint/store/stage.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "mxq/checkpoint/store/checksum.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// The hidden folders that now exist.
struct Stages {
  std::recursive_mutex mutex;  // A thread may run out of memory while it holds this.
  std::set<Path> folders;
};

Stages& AllStages() {
  static auto* const stages = new Stages;  // Never destroyed: a signal may arrive during exit.
  return *stages;
}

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

}  // namespace

absl::StatusOr<FolderLock> FolderLock::Take(const Path& folder) {
  FolderLock lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock.descriptor_ < 0) return FileStatus(LastError(), "open the folder", folder);
  if (flock(lock.descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return lock;
  return absl::UnavailableError("another mxq is writing to " + Quoted(folder.native()));
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::Open(const Path& parent) {
  return Create(parent / kStagePrefix);
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::OpenFor(const Path& parent, const Path& name) {
  const Path prefix = parent / (kStagePrefix + (name.empty() ? "" : ChecksumOf(name.native())));
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Stage> stage, Create(prefix));
  stage->RemoveAbandoned(prefix);
  return stage;
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::Create(const Path& prefix) {
  const auto signals = HoldOffSignals();
  std::string folder = prefix.native() + "XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return FileStatus(LastError(), "write in", prefix.parent_path());
  }
  std::unique_ptr<Stage> stage(new Stage(folder));
  AllStages().folders.insert(folder);
  MXQ_ASSIGN_OR_RETURN(FolderLock lock, FolderLock::Take(folder));
  stage->lock_.emplace(std::move(lock));
  return stage;
}

// At worst the space stays taken, so nothing here is an error.
void Stage::RemoveAbandoned(const Path& prefix) const {
  const Path taken = path_ / "abandoned";
  for (const Path& name : ListFolder(prefix.parent_path()).value_or(std::vector<Path>())) {
    const Path other = prefix.parent_path() / name;
    if (other == path_ || !other.native().starts_with(prefix.native())) continue;
    // An empty one may be so new that it has yet to be locked.
    const bool is_empty = ListFolder(other).value_or(std::vector<Path>()).empty();
    if (is_empty || !FolderLock::Take(other).ok()) continue;
    // Where there are no locks it may still be in use. Its process must then find all of it gone.
    if (rename(other.c_str(), taken.c_str()) == 0) RemoveStage(taken);
  }
}

Stage::~Stage() {
  const auto signals = HoldOffSignals();
  RemoveStage(path_);
  AllStages().folders.erase(path_);
}

std::unique_lock<std::recursive_mutex> HoldOffSignals() {
  return std::unique_lock(AllStages().mutex);
}

void AbandonStagedOutputs() {
  AllStages().mutex.lock();
  std::ranges::for_each(AllStages().folders, RemoveStage);
}

}  // namespace mxq::checkpoint
