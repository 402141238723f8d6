// Output that appears whole or not at all, and only if its inputs have not changed.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "mxq/checkpoint/store/inputs.h"
#include "mxq/checkpoint/store/replacing.h"

namespace mxq::checkpoint {

// Writes to `staged`, a hidden path on the output's file system. Whatever it leaves there is moved
// into place if it succeeds, and removed if it fails.
using Producer = std::function<absl::Status(const Path& staged)>;

// For a file that was computed from `inputs`: checks that they have not changed, and closes it to
// those who cannot read them.
absl::Status ReadyToPublish(const Inputs& inputs, const Path& staged);

// `produce` creates the file.
absl::Status PublishFile(const Output& output, const Inputs& inputs, const Producer& produce);

// `produce` fills the folder. One that exists may be a mount point, so it is kept and refilled.
absl::Status PublishFolder(const Output& output, const Inputs& inputs, const Path& keystone,
                           const Producer& produce);

}  // namespace mxq::checkpoint
