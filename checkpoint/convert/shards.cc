#include "mxq/checkpoint/convert/shards.h"

#include <algorithm>
#include <map>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/journal.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {
namespace {

// Damage leaves a file its size, or if it cuts the file short, its start.
absl::StatusOr<bool> WasMadeFrom(const FilePlan& plan, const Path& path) {
  std::vector<StoredTensor> tensors;
  for (const Task& task : plan.tasks) std::ranges::copy(task.outputs, std::back_inserter(tensors));
  std::vector<StoredTensor*> pointers(tensors.size());
  std::ranges::transform(tensors, pointers.begin(), [](StoredTensor& tensor) { return &tensor; });
  MXQ_ASSIGN_OR_RETURN(const int64_t data_bytes, LayOut(pointers));
  MXQ_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(pointers, plan.metadata));

  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
  if (file->size() == std::ssize(header) + data_bytes) return true;
  MXQ_ASSIGN_OR_RETURN(const std::string start, file->ReadStart(std::ssize(header)));
  return header.starts_with(start);
}

}  // namespace

// Steps write in any order, and again on a retry, so the checksum comes from reading the file back.
// That is done while the disk catches up.
FileJob ShardJob(Conversion& conversion, const Path& name, const Path& staged, Client& client,
                 ChecksumTaker done) {
  FileJob job = WritingJob(conversion.shards.at(name), staged);
  job.close = [&client, &conversion, &origin = conversion.origins.at(name), staged,
               sync = job.close, done = std::move(done)] {
    MXQ_ASSIGN_OR_RETURN(const std::string checksum, ChecksumOfFile(staged, client));
    MXQ_RETURN_IF_ERROR(sync());
    MXQ_RETURN_IF_ERROR(ReadyToPublish(origin.sources, staged));
    MXQ_RETURN_IF_ERROR(KeepPrivate(conversion.source, staged));
    return done(checksum);
  };
  return job;
}

absl::StatusOr<std::string> ChecksumOfFile(const Path& path, Client& client) {
  std::string checksum;
  MXQ_ASSIGN_OR_RETURN(Task task,
                       ChecksumTask(path, Covering::kPieces, std::nullopt, KeepIn(checksum)));
  Progress unseen;
  MXQ_RETURN_IF_ERROR(RunTasks({&task, 1}, client, unseen));
  return checksum;
}

absl::StatusOr<std::vector<Path>> FindDamagedShards(const Conversion& conversion,
                                                    const Path& folder, const Listing& listing,
                                                    Client& client, Progress& progress) {
  std::vector<Path> damaged;
  std::map<Path, std::string> found;
  std::vector<Task> tasks;
  for (const auto& [name, listed] : listing) {
    MXQ_ASSIGN_OR_RETURN(const bool exists, ExistsByNow(folder / name));
    if (!exists && conversion.shards.contains(name)) {
      damaged.push_back(name);
      continue;
    }
    MXQ_ASSIGN_OR_RETURN(tasks.emplace_back(), ChecksumTask(folder / name, listed.covering,
                                                            std::nullopt, KeepIn(found[name])));
  }
  MXQ_RETURN_IF_ERROR(RunTasks(tasks, client, progress));

  for (const auto& [name, checksum] : found) {
    if (checksum == listing.at(name).checksum) continue;
    const auto plan = conversion.shards.find(name);
    MXQ_ASSIGN_OR_RETURN(const bool is_damaged, plan != conversion.shards.end()
                                                    ? WasMadeFrom(plan->second, folder / name)
                                                    : false);
    if (!is_damaged) {
      return absl::AlreadyExistsError(Quoted((folder / name).native()) +
                                      " has changed since this conversion wrote it");
    }
    damaged.push_back(name);
  }
  return damaged;
}

void WarnOfRemade(const std::vector<Path>& damaged, Report& report) {
  if (damaged.empty()) return;
  report.warnings.push_back(
      absl::StrFormat("shards that were lost or damaged, and were made again: %d, such as %s",
                      damaged.size(), Quoted(damaged.front().native())));
}

}  // namespace mxq::checkpoint
