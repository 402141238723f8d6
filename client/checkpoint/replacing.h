// Which files an output may replace.
#pragma once

#include "absl/status/status.h"
#include "mxq/client/checkpoint/safetensors.h"

namespace mxq::checkpoint {

// Whether a file is of the kind that a command writes. Null where that cannot be told.
using IsOwnKind = bool (*)(const Safetensors& file);

// An error if there is a regular file at `output`, unless it is empty or of the command's own kind.
// A slip such as `mxq quantize *.safetensors` makes the second shard of a model the output.
absl::Status CheckReplaceable(const Path& output, IsOwnKind is_own_kind);

}  // namespace mxq::checkpoint
