#include "mxq/checkpoint/store/stage.h"

#include <pthread.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <set>
#include <vector>

#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// The hidden folders that now exist.
struct Stages {
  std::recursive_mutex mutex;  // A thread may run out of memory while it holds this.
  std::set<Path> folders;
};

// Made at the start, since its first use may be when memory has run out. It is never destroyed,
// since a signal may arrive during exit.
Stages& all_stages = []() -> Stages& {
  // A forked child has none of the folders, nor the thread that may hold the mutex.
  pthread_atfork(nullptr, nullptr, [] { std::construct_at(&all_stages); });
  return *new Stages;
}();

void RemoveStage(const Path& folder) {
  for (int tries = 0; tries < 3; ++tries) {
    if (RemoveAll(folder).ok()) return;
  }
}

bool IsNew(const Path& folder) {
  constexpr int kSeconds = 600;  // More than the clocks of machines that share files differ by.
  const absl::StatusOr<Entry> entry = EntryAt(folder);
  return !entry.ok() || std::time(nullptr) - entry->modified.tv_sec < kSeconds;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stage>> Stage::Open(const Path& parent) {
  return Create(parent / kStagePrefix);
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::OpenFor(const Path& parent, const Path& name) {
  const Path prefix = parent / (kStagePrefix + (name.empty() ? "" : ChecksumOf(name.native())));
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Stage> stage, Create(prefix));
  stage->RemoveAbandoned(prefix);
  return stage;
}

absl::StatusOr<std::unique_ptr<Stage>> Stage::Create(const Path& prefix) {
  const auto signals = HoldOffSignals();
  std::unique_ptr<Stage> stage(new Stage(prefix.native() + RandomName().substr(0, 16)));
  const Path& folder = stage->path_;
  all_stages.folders.insert(folder);
  MXQ_RETURN_IF_ERROR(StorageOf(folder).CreateFolder(folder, /*mode=*/0700).status());
  MXQ_ASSIGN_OR_RETURN(stage->lock_, StorageOf(folder).LockFolder(folder));
  return stage;
}

// At worst the space stays taken, so nothing here is an error.
void Stage::RemoveAbandoned(const Path& prefix) const {
  const Path taken = path_ / "abandoned";
  for (const Path& name : ListFolder(prefix.parent_path()).value_or(std::vector<Path>())) {
    const Path other = prefix.parent_path() / name;
    if (other == path_ || !other.native().starts_with(prefix.native())) continue;
    // An empty one may be so new that it has yet to be locked.
    const bool is_empty = ListFolder(other).value_or(std::vector<Path>()).empty();
    if ((is_empty && IsNew(other)) || !StorageOf(other).LockFolder(other).ok()) continue;
    // Where there are no locks it may still be in use. Its process must then find all of it gone.
    if (StorageOf(other).Rename(other, taken, Storage::Target::kReplace).ok()) RemoveStage(taken);
  }
}

Stage::~Stage() {
  const auto signals = HoldOffSignals();
  RemoveStage(path_);
  all_stages.folders.erase(path_);
}

std::unique_lock<std::recursive_mutex> HoldOffSignals() {
  return std::unique_lock(all_stages.mutex);
}

void AbandonStagedOutputs() {
  all_stages.mutex.lock();
  std::ranges::for_each(all_stages.folders, RemoveStage);
}

}  // namespace mxq::checkpoint
