#include "mxq/checkpoint/convert/journal.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/checkpoint/store/renames.h"
#include "mxq/checkpoint/store/replacing.h"

namespace mxq::checkpoint {
namespace {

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

absl::Status ChangedSince(const Path& path) {
  return InTheWay(Quoted(path.native()) + " has changed since this conversion wrote it");
}

Path PartialName(const Path& name) { return ChecksumOf(name.native()) + ".partial"; }

}  // namespace

absl::Status InTheWay(absl::string_view problem) {
  return absl::AlreadyExistsError(
      absl::StrFormat("%s; move it away or delete it, and run again", problem));
}

absl::StatusOr<bool> ExistsByNow(const Path& path) {
  StorageOf(path).Refresh(path.parent_path());
  return Exists(path);
}

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(
    const Path& folder, const std::map<Path, std::string>& wanted, const Claim& claim,
    absl::StatusOr<bool> (*is_complete)(const Path& folder)) {
  std::unique_ptr<Journal> journal(new Journal(folder, wanted, claim));
  MXQ_RETURN_IF_ERROR(journal->Enter());
  // The process that this one waited for may have completed it, and not yet removed the records.
  MXQ_ASSIGN_OR_RETURN(const bool completed, is_complete(folder));
  if (completed) {
    return absl::AbortedError("another mxq has completed " + Quoted(folder.native()));
  }
  MXQ_RETURN_IF_ERROR(journal->ReviewClaimedFiles());
  MXQ_ASSIGN_OR_RETURN(journal->stage_, Stage::Open(folder / kJournalName));
  return journal;
}

Journal::Journal(Path folder, std::map<Path, std::string> wanted, Claim claim)
    : folder_(std::move(folder)), wanted_(std::move(wanted)), claim_(std::move(claim)) {}

Journal::~Journal() {
  const bool is_useless = stage_ && !claim_.names && finished_.empty() && damaged_.empty();
  stage_ = nullptr;
  lock_ = nullptr;  // NFS keeps a file that is open, and so its folder.
  if (is_useless) Remove(folder_).IgnoreError();
  if (is_useless && created_folder_) RemoveAlone(folder_).IgnoreError();
}

absl::Status Journal::Enter() {
  MXQ_ASSIGN_OR_RETURN(created_folder_, CreateFolders(folder_));
  // In this order, since another process may start the journal at any moment.
  absl::Status empty = FindReplacedEntries({folder_}, /*inputs=*/{}).status();
  MXQ_ASSIGN_OR_RETURN(const bool has_journal, Exists(folder_ / kJournalName));
  if (!empty.ok() && !has_journal) return empty;

  MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder_, Path(kJournalName) / kLockName));
  MXQ_ASSIGN_OR_RETURN(lock_, StorageOf(path).LockNames(path, claim_));
  if (lock_) return absl::OkStatus();
  return absl::UnavailableError("another mxq is writing to " + Quoted(folder_.native()));
}

// The whole folder includes what an earlier run wrote and this one does not want.
absl::StatusOr<std::set<Path>> Journal::ClaimedNames() const {
  if (claim_.names) return *claim_.names;
  std::set<Path> names;
  for (const auto& [name, fingerprint] : wanted_) names.insert(name);
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> entries, ListFolder(folder_ / kJournalName));
  for (const Path& entry : entries) {
    if (entry.extension() != kRecordExtension) continue;
    MXQ_ASSIGN_OR_RETURN(const Record record,
                         ParseFile(folder_ / kJournalName / entry, ParseRecord));
    names.insert(record.name);
  }
  return names;
}

// Nothing is removed until all is known to be in order.
absl::Status Journal::ReviewClaimedFiles() {
  MXQ_ASSIGN_OR_RETURN(const std::set<Path> names, ClaimedNames());
  for (const Path& name : names) {
    Record record;
    MXQ_ASSIGN_OR_RETURN(const State state, Review(name, record));
    if (state == State::kOutdated) outdated_.push_back(name);
    if (state != State::kFinished) continue;
    finished_[name] = {record.checksum};
    recalled_[name] = std::move(record);
  }
  for (const Path& name : outdated_) {
    MXQ_RETURN_IF_ERROR(RemoveAll(folder_ / name));
    MXQ_RETURN_IF_ERROR(RemoveAll(RecordPath(name)));
  }
  return absl::OkStatus();
}

// Looks for the file and then for its record, the reverse of the order in which they appear.
absl::StatusOr<Journal::State> Journal::Review(const Path& name, Record& record) const {
  const Path path = folder_ / name;
  MXQ_ASSIGN_OR_RETURN(const bool exists, ExistsByNow(path));
  if (!exists) return State::kAbsent;
  MXQ_ASSIGN_OR_RETURN(const bool has_record, ExistsByNow(RecordPath(name)));
  if (!has_record) return InTheWay(Quoted(path.native()) + " was not written by this conversion");
  MXQ_ASSIGN_OR_RETURN(record, ParseFile(RecordPath(name), ParseRecord));
  const auto wanted = wanted_.find(name);
  if (wanted != wanted_.end() && wanted->second == record.fingerprint && !record.checksum.empty()) {
    return State::kFinished;
  }
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(path));
  if (bytes != record.bytes) return ChangedSince(path);
  return State::kOutdated;
}

absl::StatusOr<Journal::State> Journal::StateOf(const Path& name) const {
  Record record;
  return Review(name, record);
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
  record.checksum = StringMember(json, "checksum").value_or("");  // With none, it is made again.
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

void Journal::Forget(const Path& name) {
  recalled_.erase(name);
  finished_.erase(name);
  damaged_.insert(name);
}

absl::Status Journal::RemovePartials(std::span<const Path> names) const {
  MXQ_ASSIGN_OR_RETURN(const std::vector<Path> entries, ListFolder(folder_ / kJournalName));
  for (const Path& stage : entries) {
    if (stage == kLockName || stage.extension() == kRecordExtension) continue;
    for (const Path& name : names) {
      // At worst the space stays taken until the journal goes.
      RemoveAlone(folder_ / kJournalName / stage / PartialName(name)).IgnoreError();
    }
  }
  return absl::OkStatus();
}

Path Journal::StagedPath(const Path& name) const { return stage_->path() / PartialName(name); }

Path Journal::RecordPath(const Path& name) const {
  return folder_ / kJournalName / (ChecksumOf(name.native()) + kRecordExtension);
}

absl::Status Journal::Commit(const Path& name, const std::string& checksum,
                             std::span<const Task> tasks) {
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(StagedPath(name)));
  Json record = {{"version", kRecordVersion},
                 {"name", absl::CEscape(name.native())},  // A file's name need not be UTF-8.
                 {"fingerprint", wanted_.at(name)},
                 {"bytes", bytes},
                 {"checksum", checksum}};
  for (const Task& task : tasks) record["tensors"].push_back(EncodeOutcome(task));
  const Path staged_record = StagedPath(name).replace_extension(kRecordExtension);
  MXQ_RETURN_IF_ERROR(WriteTextFile(staged_record, Dump(record)));
  MXQ_RETURN_IF_ERROR(MoveIntoPlace(name, staged_record, {.bytes = bytes, .checksum = checksum}));
  const std::scoped_lock lock(finished_mutex_);
  finished_[name] = {checksum};
  return absl::OkStatus();
}

absl::Status Journal::MoveIntoPlace(const Path& name, const Path& staged_record,
                                    const Record& ours) const {
  MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder_, name));
  Record theirs = ours;
  MXQ_ASSIGN_OR_RETURN(const State state, Review(name, theirs));
  if (state == State::kAbsent || damaged_.contains(name)) {
    MXQ_RETURN_IF_ERROR(MoveOver(staged_record, RecordPath(name)));
    if (state != State::kAbsent) return MoveOver(StagedPath(name), path);
    absl::Status moved = MoveToNewName(StagedPath(name), path);
    if (!absl::IsAlreadyExists(moved)) return moved;
  }
  // Where there are no locks, another process may have come first.
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(path));
  if (state != State::kOutdated && theirs.checksum == ours.checksum && bytes == ours.bytes) {
    return absl::OkStatus();
  }
  return InTheWay(Quoted(path.native()) + " was written by another process");
}

absl::Status Journal::Remove(const Path& folder) {
  const absl::Status removed = RemoveAll(folder / kJournalName);
  return absl::IsFailedPrecondition(removed) ? absl::OkStatus() : removed;
}

}  // namespace mxq::checkpoint
