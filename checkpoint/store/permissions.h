// Who may read an output. Links are followed, and a file system without permissions is no error.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/paths.h"

namespace mxq::checkpoint {

// Gives `copy` the permissions of `original`, and its group if that matters. If the group cannot be
// given, the copy's own gets no more than all others have. A folder stays its owner's to change.
absl::Status CopyPermissions(const Path& original, const Path& copy);

// Whether its group, or all others, can read `path` and not `than`.
absl::StatusOr<bool> IsMoreReadable(const Path& path, const Path& than);

// Closes `output` to those who cannot read `input`.
absl::Status KeepPrivate(const Path& input, const Path& output);

}  // namespace mxq::checkpoint
