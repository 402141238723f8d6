// Runs tasks on all cores: several files at once, and several steps of each, in bounded memory.
#pragma once

#include <functional>
#include <span>

#include "absl/status/status.h"
#include "mxq/base/progress.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/tasks/task.h"
#include "mxq/client/cpp/client.h"

namespace mxq::checkpoint {

// The tasks of one file. Their steps start in order.
struct FileJob {
  std::span<Task> tasks;
  std::function<absl::Status()> open = absl::OkStatus;   // Before the first step.
  std::function<absl::Status()> close = absl::OkStatus;  // After the last, unless one failed.
};

// Adds the jobs to `progress`, runs them, and sets each task's statistics, which do not depend on
// the number of threads. The first error stops all jobs, as does the client's CheckWanted.
absl::Status RunJobs(std::span<const FileJob> jobs, Client& client, Progress& progress);

// As one job.
absl::Status RunTasks(std::span<Task> tasks, Client& client, Progress& progress);

// Creates `path`, fills it and syncs it. An error leaves it incomplete, so it should be staged
// (staged_output.h). `plan` must outlive the job.
FileJob WritingJob(FilePlan& plan, const Path& path);

}  // namespace mxq::checkpoint
