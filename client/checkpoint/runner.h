// Runs a FileJob: several tensors at once, each streamed from file to file in bounded memory.
#pragma once

#include "absl/status/status.h"
#include "mxq/client/checkpoint/file.h"
#include "mxq/client/checkpoint/task.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

// Creates the file `path`, and sets each task's statistics. The first error stops all tasks and
// leaves the file incomplete, so `path` should be staged (staged_output.h).
absl::Status RunJob(FileJob& job, Client& client, const Path& path, Progress& progress);

}  // namespace mxq::checkpoint
