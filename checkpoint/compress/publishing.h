// What compressing and restoring share: an output that mirrors its input.
#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/store/tree.h"
#include "mxq/checkpoint/tasks/report.h"

namespace mxq::checkpoint {

// Each file of an output, and the file of the input that it is made of.
using Sources = std::map<Path, Path>;

// An error if the output already has a file `name`.
absl::Status AddSource(Sources& sources, const Path& name, const Path& source);

// Publishes a file or a folder, as `like` is, and with its permissions. `produce` finds the folders
// made, and may change `sources`. Gives the sizes of both.
absl::StatusOr<Sizes> PublishLike(const Tree& like, const Sources& sources, const Output& output,
                                  const Inputs& inputs, const Path& keystone,
                                  const Producer& produce);

}  // namespace mxq::checkpoint
