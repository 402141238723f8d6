#include "mxq/client/checkpoint/convert/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordVersion = 1;
constexpr char kLockName[] = "lock";
constexpr char kRecordExtension[] = ".json";

// Only the rowwise statistics, which are all that a conversion has.
Json EncodeOutcome(const Outcome& outcome) {
  const DirectionStatistics& s = outcome.statistics.rowwise;
  return {{"action", NameOf(outcome.action)},
          {"sums", {s.sum_squares, s.sum_squared_error, s.max_abs_error}},
          {"counts", {s.clipped_values, s.flushed_values}}};
}

absl::StatusOr<Outcome> DecodeOutcome(const Json& json) {
  Outcome outcome;
  MXQ_ASSIGN_OR_RETURN(outcome.action, EnumMember<Action>(json, "action"));
  MXQ_ASSIGN_OR_RETURN(const std::vector<int64_t> counts, CountsMember(json, "counts"));
  const Json& sums = Member(json, "sums");
  if (counts.size() != 2 || !sums.is_array() || sums.size() != 3 ||
      !std::ranges::all_of(sums, &Json::is_number)) {
    return InvalidArgument("a tensor's statistics are damaged");
  }
  outcome.statistics.rowwise = {.sum_squares = sums[0],
                                .sum_squared_error = sums[1],
                                .max_abs_error = sums[2],
                                .clipped_values = static_cast<uint64_t>(counts[0]),
                                .flushed_values = static_cast<uint64_t>(counts[1])};
  return outcome;
}

absl::Status RemoveAll(const Path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return FileStatus(error, "remove", path);
}

absl::Status InTheWay(const Path& path, const char* why) {
  return absl::AlreadyExistsError(absl::StrFormat("%s %s; move it away or delete it, and run again",
                                                  Quoted(path.native()), why));
}

absl::Status CheckAbsent(const Path& path) {
  return Exists(path) ? InTheWay(path, "was not written by this conversion") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(const Path& folder,
                                                       const std::map<Path, std::string>& wanted) {
  std::unique_ptr<Journal> journal(new Journal(folder, wanted));
  std::error_code error;
  journal->created_folder_ = fs::create_directories(folder, error);
  MXQ_RETURN_IF_ERROR(FileStatus(error, "create the folder", folder));
  if (!Exists(folder / kJournalName)) MXQ_RETURN_IF_ERROR(CheckEmpty(folder));
  MXQ_RETURN_IF_ERROR(journal->Lock());
  MXQ_RETURN_IF_ERROR(journal->ReadRecords());
  MXQ_ASSIGN_OR_RETURN(journal->stage_, Stage::Open(folder / kJournalName));
  return journal;
}

Journal::Journal(Path folder, std::map<Path, std::string> wanted)
    : folder_(std::move(folder)), wanted_(std::move(wanted)) {}

Journal::~Journal() {
  const bool is_useless = stage_ && finished_files() == 0;
  stage_ = nullptr;
  if (is_useless) Remove(folder_).IgnoreError();
  if (is_useless && created_folder_) rmdir(folder_.c_str());
  if (lock_ >= 0) close(lock_);
}

absl::Status Journal::Lock() {
  MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder_, Path(kJournalName) / kLockName));
  lock_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (lock_ < 0) return FileStatus(LastError(), "create", path);
  // Some network file systems have no locks, and are no reason to refuse.
  if (flock(lock_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return absl::OkStatus();
  return absl::UnavailableError("another mxq is writing to " + Quoted(folder_.native()));
}

// Nothing is removed until all is known to be in order.
absl::Status Journal::ReadRecords() {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> entries, ListFolder(folder_ / kJournalName));
  std::vector<Path> unwanted;
  std::set<Path> ours;
  for (const Path& entry : entries) {
    const Path path = folder_ / kJournalName / entry;
    if (entry.extension() == kRecordExtension) {
      MXQ_ASSIGN_OR_RETURN(const Record record, ParseFile(path, ParseRecord));
      MXQ_RETURN_IF_ERROR(Review(record, unwanted));
      ours.insert(record.name);
    } else if (entry != kLockName) {
      unwanted.push_back(path);  // The stage of a run that was killed.
    }
  }
  for (const auto& [name, fingerprint] : wanted_) {
    if (!ours.contains(name)) MXQ_RETURN_IF_ERROR(CheckAbsent(folder_ / name));
  }
  for (const Path& path : unwanted) MXQ_RETURN_IF_ERROR(RemoveAll(path));
  return absl::OkStatus();
}

absl::Status Journal::Review(const Record& record, std::vector<Path>& unwanted) {
  const Path path = folder_ / record.name;
  if (Exists(path)) {
    if (std::error_code error; std::cmp_not_equal(fs::file_size(path, error), record.bytes)) {
      return InTheWay(path, "has changed since this conversion wrote it");
    }
    const auto wanted = wanted_.find(record.name);
    if (wanted != wanted_.end() && wanted->second == record.fingerprint) {
      recalled_[record.name] = record;
      return absl::OkStatus();
    }
    outdated_.push_back(record.name);
    unwanted.push_back(path);
  }
  unwanted.push_back(RecordPath(record.name));
  return absl::OkStatus();
}

absl::StatusOr<Journal::Record> Journal::ParseRecord(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kRecordVersion));
  Record record;
  MXQ_ASSIGN_OR_RETURN(const std::string escaped, StringMember(json, "name"));
  std::string name;
  if (!absl::CUnescape(escaped, &name) || !StaysInside(name)) {
    return InvalidArgument("%s is not a file inside the folder", Quoted(escaped));
  }
  record.name = name;
  MXQ_ASSIGN_OR_RETURN(record.fingerprint, StringMember(json, "fingerprint"));
  MXQ_ASSIGN_OR_RETURN(record.bytes, CountMember(json, "bytes"));
  for (const Json& tensor : Member(json, "tensors")) {
    MXQ_ASSIGN_OR_RETURN(record.outcomes.emplace_back(), DecodeOutcome(tensor));
  }
  return record;
}

bool Journal::Recall(const Path& name, std::span<Task> tasks) const {
  const auto found = recalled_.find(name);
  if (found == recalled_.end()) return false;
  const std::vector<Outcome>& outcomes = found->second.outcomes;
  for (size_t i = 0; i < std::min(tasks.size(), outcomes.size()); ++i) {
    tasks[i].action = outcomes[i].action;
    tasks[i].statistics = outcomes[i].statistics;
  }
  return true;
}

Path Journal::StagedPath(const Path& name) const {
  return stage_->path() / (ChecksumOf(name.native()) + ".partial");
}

Path Journal::RecordPath(const Path& name) const {
  return folder_ / kJournalName / (ChecksumOf(name.native()) + kRecordExtension);
}

absl::Status Journal::Commit(const Path& name, std::span<const Task> tasks) {
  const Path staged = StagedPath(name);
  MXQ_ASSIGN_OR_RETURN(const File file, File::Open(staged));
  Json record = {{"version", kRecordVersion},
                 {"name", absl::CEscape(name.native())},  // A file's name need not be UTF-8.
                 {"fingerprint", wanted_.at(name)},
                 {"bytes", file.size()}};
  for (const Task& task : tasks) record["tensors"].push_back(EncodeOutcome(task));
  const Path staged_record = Path(staged).replace_extension(kRecordExtension);
  MXQ_RETURN_IF_ERROR(WriteTextFile(staged_record, Dump(record)));

  MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder_, name));
  MXQ_RETURN_IF_ERROR(CheckAbsent(path));
  MXQ_RETURN_IF_ERROR(Move(staged_record, RecordPath(name)));
  SyncFolder(folder_ / kJournalName);
  MXQ_RETURN_IF_ERROR(Move(staged, path));
  SyncFolder(path.parent_path());
  ++committed_;
  return absl::OkStatus();
}

size_t Journal::finished_files() const { return recalled_.size() + committed_; }

absl::Status Journal::Remove(const Path& folder) { return RemoveAll(folder / kJournalName); }

}  // namespace mxq::checkpoint
