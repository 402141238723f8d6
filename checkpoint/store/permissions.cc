#include "mxq/checkpoint/store/permissions.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

constexpr int kOthersToGroup = 3;

absl::StatusOr<struct stat> ModeAndGroupOf(const Path& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) == 0) return facts;
  return FileStatus(LastError(), "look for", path);
}

absl::Status SetMode(const Path& path, mode_t mode) {
  if (chmod(path.c_str(), mode) == 0) return absl::OkStatus();
  // The file is this process's own, so a refusal means that the file system has no modes.
  if (errno == EPERM || errno == ENOTSUP || errno == ENOSYS) return absl::OkStatus();
  return FileStatus(LastError(), "set the permissions of", path);
}

// The bits of `output` that let in a class of users who cannot read `input`.
mode_t ExcessOver(const struct stat& input, const struct stat& output) {
  const mode_t others_reading = S_ISDIR(input.st_mode) ? S_IXOTH : S_IROTH;
  const mode_t group_reading =
      input.st_gid == output.st_gid ? others_reading << kOthersToGroup : others_reading;
  const mode_t closed = ((input.st_mode & others_reading) == 0 ? S_IRWXO : 0) |
                        ((input.st_mode & group_reading) == 0 ? S_IRWXG : 0);
  return output.st_mode & closed;
}

}  // namespace

absl::Status CopyPermissions(const Path& original, const Path& copy) {
  MXQ_ASSIGN_OR_RETURN(const struct stat from, ModeAndGroupOf(original));
  MXQ_ASSIGN_OR_RETURN(const struct stat to, ModeAndGroupOf(copy));
  mode_t mode = (from.st_mode & ACCESSPERMS) | S_IRUSR;
  if (S_ISDIR(to.st_mode)) mode |= S_IRWXU | (to.st_mode & S_ISGID);

  const mode_t as_others = (mode & S_IRWXO) << kOthersToGroup;
  const bool group_matters = (mode & S_IRWXG) != as_others && from.st_gid != to.st_gid;
  if (group_matters && chown(copy.c_str(), to.st_uid, from.st_gid) != 0) {
    mode &= ~S_IRWXG | as_others;
  }
  return SetMode(copy, mode);
}

absl::StatusOr<bool> IsMoreReadable(const Path& path, const Path& than) {
  MXQ_ASSIGN_OR_RETURN(const struct stat input, ModeAndGroupOf(than));
  MXQ_ASSIGN_OR_RETURN(const struct stat output, ModeAndGroupOf(path));
  return ExcessOver(input, output) != 0;
}

absl::Status KeepPrivate(const Path& input, const Path& output) {
  MXQ_ASSIGN_OR_RETURN(const struct stat from, ModeAndGroupOf(input));
  MXQ_ASSIGN_OR_RETURN(const struct stat to, ModeAndGroupOf(output));
  const mode_t excess = ExcessOver(from, to);
  return excess == 0 ? absl::OkStatus() : SetMode(output, to.st_mode & ALLPERMS & ~excess);
}

}  // namespace mxq::checkpoint
