#include "mxq/checkpoint/store/permissions.h"

#include <sys/stat.h>

#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

constexpr int kOthersToGroup = 3;

// The bits of `output` that let in a class of users who cannot read `input`.
mode_t ExcessOver(const Entry& input, const Entry& output) {
  const mode_t others_reading = input.type == EntryType::kFolder ? S_IXOTH : S_IROTH;
  const mode_t group_reading =
      input.group == output.group ? others_reading << kOthersToGroup : others_reading;
  const mode_t closed = ((input.mode & others_reading) == 0 ? S_IRWXO : 0) |
                        ((input.mode & group_reading) == 0 ? S_IRWXG : 0);
  return output.mode & closed;
}

}  // namespace

absl::Status CopyPermissions(const Path& original, const Path& copy) {
  MXQ_ASSIGN_OR_RETURN(const Entry from, EntryAt(original));
  MXQ_ASSIGN_OR_RETURN(const Entry to, EntryAt(copy));
  mode_t mode = (from.mode & ACCESSPERMS) | S_IRUSR;
  if (to.type == EntryType::kFolder) mode |= S_IRWXU | (to.mode & S_ISGID);

  const mode_t as_others = (mode & S_IRWXO) << kOthersToGroup;
  const bool group_matters = (mode & S_IRWXG) != as_others && from.group != to.group;
  if (group_matters && !StorageOf(copy).SetGroup(copy, from.group)) {
    mode &= ~S_IRWXG | as_others;
  }
  return StorageOf(copy).SetMode(copy, mode);
}

absl::StatusOr<bool> IsMoreReadable(const Path& path, const Path& than) {
  MXQ_ASSIGN_OR_RETURN(const Entry input, EntryAt(than));
  MXQ_ASSIGN_OR_RETURN(const Entry output, EntryAt(path));
  return ExcessOver(input, output) != 0;
}

absl::Status KeepPrivate(const Path& input, const Path& output) {
  MXQ_ASSIGN_OR_RETURN(const Entry from, EntryAt(input));
  MXQ_ASSIGN_OR_RETURN(const Entry to, EntryAt(output));
  const mode_t excess = ExcessOver(from, to);
  return excess == 0 ? absl::OkStatus() : StorageOf(output).SetMode(output, to.mode & ~excess);
}

}  // namespace mxq::checkpoint
