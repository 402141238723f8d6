// A folder that is filled file by file, over as many runs as it takes.
//
// Each file has a record of its own in the hidden folder kJournalName, written before the file is
// renamed into place. So a file with a record is whole and is ours, and one with none is not ours.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/file.h"
#include "mxq/client/checkpoint/staged_output.h"
#include "mxq/client/checkpoint/task.h"

namespace mxq::checkpoint {

inline constexpr char kJournalName[] = ".mxq-resume";

class Journal {
 public:
  // `wanted` has each file's fingerprint, by its path within the folder. An earlier run's file is
  // kept if it has that fingerprint, and removed if not. It is an error if another process holds
  // the folder, if the folder is neither empty nor a journal's, or if a stranger has a wanted name.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const Path& folder,
                                                       const std::map<Path, std::string>& wanted);

  // Removes what is unfinished, and if no file is finished, all that Open made.
  ~Journal();

  // The files that were removed because their fingerprints had changed.
  const std::vector<Path>& outdated() const { return outdated_; }

  // Whether an earlier run finished `name`. If so, `tasks` get the outcomes that it recorded.
  bool Recall(const Path& name, std::span<Task> tasks) const;

  // Where to write `name`. Commit then moves it into place, from any thread.
  Path StagedPath(const Path& name) const;
  absl::Status Commit(const Path& name, std::span<const Task> tasks = {});

  size_t finished_files() const;

  // Removes the journal of a folder that is complete, if it has one.
  static absl::Status Remove(const Path& folder);

 private:
  struct Record {
    Path name;
    std::string fingerprint;
    int64_t bytes = 0;
    std::vector<Outcome> outcomes;  // Only their actions and statistics.
  };

  Journal(Path folder, std::map<Path, std::string> wanted);
  static absl::StatusOr<Record> ParseRecord(const std::string& text);
  absl::Status Lock();
  absl::Status ReadRecords();
  absl::Status Review(const Record& record, std::vector<Path>& unwanted);
  Path RecordPath(const Path& name) const;

  const Path folder_;
  const std::map<Path, std::string> wanted_;
  bool created_folder_ = false;
  int lock_ = -1;
  std::unique_ptr<Stage> stage_;  // Set once the folder is this run's to change.
  std::map<Path, Record> recalled_;
  std::vector<Path> outdated_;
  std::atomic<size_t> committed_ = 0;
};

}  // namespace mxq::checkpoint
