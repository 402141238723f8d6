// A folder that is filled file by file, over as many runs as it takes, and by several at once.
//
// Each file has a record of its own in the hidden folder kJournalName, written before the file is
// renamed into place. So a file with a record was whole and ours, and one with none is not ours.
//
// Locks spare processes from doing the same work, and keep apart those that want different files
// under one name. Processes that want the same files need none to fill the folder correctly.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/file.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/store/stage.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// `problem`, and what to do about the file that it names.
absl::Status InTheWay(absl::string_view problem);

// Exists, but sees what another machine has just made, which an NFS client's cache may not.
absl::StatusOr<bool> ExistsByNow(const Path& path);

class Journal {
 public:
  enum class State : uint8_t { kAbsent, kFinished, kOutdated };

  // `wanted` has each file's fingerprint, by its path within the folder. An earlier run's file that
  // `claim` covers is kept if it has that fingerprint, and removed if not. It is an error if the
  // claim is refused, if the folder is neither empty nor a journal's, if it `is_complete` by the
  // time the claim is granted, or if a stranger has a name that is wanted and claimed.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(
      const Path& folder, const std::map<Path, std::string>& wanted, const Claim& claim,
      absl::StatusOr<bool> (*is_complete)(const Path& folder));

  // Removes what is unfinished. If it claimed the whole folder and no file is finished, it removes
  // all that Open made.
  ~Journal();

  // The files that were removed because their fingerprints had changed.
  const std::vector<Path>& outdated() const { return outdated_; }

  // Whether an earlier run finished `name`. If so, `tasks` get the outcomes that it recorded.
  bool Recall(const Path& name, std::span<Task> tasks) const;

  // For one of those that turns out to be damaged. Commit will replace it.
  void Forget(const Path& name);

  // How any file stands at this moment, claimed or not.
  absl::StatusOr<State> StateOf(const Path& name) const;

  // Frees the space that runs which were killed took for these claimed files.
  absl::Status RemovePartials(std::span<const Path> names) const;

  // Where to write `name`. Commit then moves it into place, from any thread.
  Path StagedPath(const Path& name) const;
  absl::Status Commit(const Path& name, const std::string& checksum,
                      std::span<const Task> tasks = {});

  // The claimed files that are, by this run or an earlier one. Not while threads commit.
  const Listing& finished() const { return finished_; }

  // Removes the journal of a folder that is complete, if it has one. A process that still has it
  // open may keep it from going, so each that finds the folder complete calls this after closing.
  static absl::Status Remove(const Path& folder);

 private:
  struct Record {
    Path name;
    std::string fingerprint;
    int64_t bytes = 0;
    std::string checksum;
    std::vector<Outcome> outcomes;  // Only their actions and statistics.
  };

  Journal(Path folder, std::map<Path, std::string> wanted, Claim claim);
  static absl::StatusOr<Record> ParseRecord(const std::string& text);
  absl::Status Enter();
  absl::StatusOr<std::set<Path>> ClaimedNames() const;
  absl::Status ReviewClaimedFiles();
  absl::StatusOr<State> Review(const Path& name, Record& record) const;
  absl::Status MoveIntoPlace(const Path& name, const Path& staged_record, const Record& ours) const;
  Path RecordPath(const Path& name) const;

  const Path folder_;
  const std::map<Path, std::string> wanted_;
  const Claim claim_;
  bool created_folder_ = false;
  Storage::Lock lock_;
  std::unique_ptr<Stage> stage_;  // Set once the folder is this run's to change.
  std::map<Path, Record> recalled_;
  std::vector<Path> outdated_;
  std::set<Path> damaged_;
  std::mutex finished_mutex_;
  Listing finished_;
};

}  // namespace mxq::checkpoint
