#include "mxq/checkpoint/store/renames.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// Gives errno, or 0.
int RenameUnlessTaken(const char* from, const char* to) {
  if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL && errno != ENOSYS) return errno;
  // NFS lacks that flag, but a link replaces nothing either.
  if (link(from, to) == 0) return unlink(from) == 0 ? 0 : errno;
  // That leaves folders, which can replace only an empty one, and file systems with no links.
  if (access(to, F_OK) == 0) return EEXIST;
  return rename(from, to) == 0 ? 0 : errno;
}

}  // namespace

Renames::~Renames() {
  // The failure that calls for this is the one to report.
  for (; !done_.empty(); done_.pop_back()) {
    RenameUnlessTaken(done_.back().second.c_str(), done_.back().first.c_str());
  }
}

absl::Status Renames::Add(const Path& from, const Path& to) {
  const int error = RenameUnlessTaken(from.c_str(), to.c_str());
  if (error == EEXIST || error == ENOTEMPTY) {
    return absl::AlreadyExistsError(Quoted(to.native()) +
                                    " appeared while the output was being written");
  }
  if (error == 0) done_.emplace_back(from, to);
  return FileStatus({error, std::generic_category()}, "create", to);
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
  const Path earlier = from.native() + ".earlier";
  const bool can_put_back = link(to.c_str(), earlier.c_str()) == 0;
  const absl::Cleanup forget = [&] { unlink(earlier.c_str()); };
  if (rename(from.c_str(), to.c_str()) != 0) return FileStatus(LastError(), "create", to);
  absl::Status synced = SyncFolder(FolderOf(to));
  if (synced.ok()) return synced;
  rename(to.c_str(), from.c_str());
  if (can_put_back) rename(earlier.c_str(), to.c_str());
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

}  // namespace mxq::checkpoint
