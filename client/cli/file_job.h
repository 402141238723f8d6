// The second half of every command that writes one safetensors file.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "mxq/client/checkpoint/task.h"
#include "mxq/client/cli/commands.h"

namespace mxq::cli {

// Connects, writes the call's output, and prints the report. The output may be none of `sources`.
absl::Status RunFileJob(const Call& call, checkpoint::FileJob job,
                        const std::vector<checkpoint::Path>& sources);

}  // namespace mxq::cli
