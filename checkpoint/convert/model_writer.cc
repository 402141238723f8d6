#include "mxq/checkpoint/convert/model_writer.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/conversion_report.h"
#include "mxq/checkpoint/convert/shards.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/store/checksum.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {
namespace {

// Few enough that the order of a device's sums does not show in the report's file.
constexpr int kReportDigits = 4;

}  // namespace

absl::StatusOr<Fingerprints> Fingerprints::Of(const Conversion& conversion) {
  Fingerprints prints;
  std::string text = conversion.config_text;
  for (const auto& [name, origin] : conversion.origins) {
    MXQ_ASSIGN_OR_RETURN(prints.files[name], origin.Fingerprint());
    absl::StrAppend(&text, Quoted(name.native()), prints.files[name]);
  }
  prints.whole = ChecksumOf(text);
  // The two names that engines look for are wanted even if they go unused, so that a stranger's
  // file cannot come to stand for the model.
  for (const char* name :
       {kLoneShardName, kIndexName, kReportName, kConvertedListingName, kConfigName}) {
    prints.files.emplace(name, prints.whole);
  }
  for (const auto& [name, document] : conversion.documents) {
    prints.files.emplace(name, prints.whole);
  }
  return prints;
}

absl::StatusOr<bool> IsFinished(const Path& folder) {
  MXQ_ASSIGN_OR_RETURN(const bool has_config, ExistsByNow(folder / kConfigName));
  return has_config ? Exists(folder / kReportName) : false;
}

ModelWriter::ModelWriter(Conversion& conversion, const Fingerprints& prints, Path folder,
                         Client& client, Progress& progress)
    : conversion_(conversion),
      prints_(prints),
      folder_(std::move(folder)),
      client_(client),
      progress_(progress) {}

absl::StatusOr<Report> ModelWriter::Write() {
  absl::StatusOr<Report> report = conversion_.options.part ? WritePart() : WriteModel({});
  const bool kept_files = journal_ && !journal_->finished().empty();
  journal_ = nullptr;
  if (report.ok() || !kept_files) return report;
  return absl::Status(report.status().code(),
                      absl::StrFormat("%s; the next run will keep what is finished in %s",
                                      report.status().message(), Quoted(folder_.native())));
}

// Each part finishes its shards before it looks at the others', so the last sees them all. What
// remains is then a resumed conversion that has no shard left to make.
absl::StatusOr<Report> ModelWriter::WritePart() {
  const std::set<Path> own = OwnShards(conversion_);
  std::once_flag told;
  const auto on_wait = [&] {
    std::call_once(told, conversion_.options.on_wait);
    return client_.CheckWanted();
  };
  MXQ_RETURN_IF_ERROR(WriteShards(own, {.names = own, .on_wait = on_wait}));
  MXQ_ASSIGN_OR_RETURN(std::vector<Path> pending, PendingShards());
  if (pending.empty()) return WriteModel({.on_wait = on_wait});

  Report report = ReportOfShards(conversion_, own);
  DescribeEarlierRuns(own, report);
  report.files[FileFate::kPending] = std::move(pending);
  return report;
}

absl::StatusOr<Report> ModelWriter::WriteModel(const Claim& claim) {
  const std::set<Path> shards = AllShards(conversion_);
  MXQ_RETURN_IF_ERROR(WriteShards(shards, claim));
  MXQ_RETURN_IF_ERROR(CopySideFiles());

  Report report = ReportOfModel(conversion_);
  report.facts[Fact::kFingerprint] = prints_.whole;
  MXQ_RETURN_IF_ERROR(Put(kReportName, ReportJson(report, kReportDigits)));
  for (const auto& [name, text] : conversion_.documents) MXQ_RETURN_IF_ERROR(Put(name, text));
  MXQ_RETURN_IF_ERROR(PutListingAndConfig());
  completed_model_ = true;

  DescribeEarlierRuns(shards, report);
  return report;
}

absl::Status ModelWriter::WriteShards(const std::set<Path>& shards, const Claim& claim) {
  journal_ = nullptr;  // Two parts that kept their claims would each wait for the other's.
  MXQ_ASSIGN_OR_RETURN(journal_, Journal::Open(folder_, prints_.files, claim, IsFinished));
  std::ranges::copy(journal_->outdated(), std::back_inserter(discarded_));
  MXQ_RETURN_IF_ERROR(CheckRecalled());

  std::vector<Path> names;
  std::vector<FileJob> jobs;
  for (const Path& name : shards) {
    const std::span tasks = conversion_.shards.at(name).tasks;
    if (journal_->Recall(name, tasks)) continue;
    names.push_back(name);
    jobs.push_back(ShardJob(conversion_, name, journal_->StagedPath(name), client_,
                            [=, this](const std::string& checksum) {
                              return journal_->Commit(name, checksum, tasks);
                            }));
  }
  converted_.insert(names.begin(), names.end());
  MXQ_RETURN_IF_ERROR(journal_->RemovePartials(names));
  return RunJobs(jobs, client_, progress_);
}

// Reads the finished files that this process has neither written nor read yet.
absl::Status ModelWriter::CheckRecalled() {
  Listing unread = journal_->finished();
  std::erase_if(unread, [&](const auto& entry) {
    return converted_.contains(entry.first) || !checked_.insert(entry.first).second;
  });
  const auto damaged = FindDamagedShards(conversion_, folder_, unread, client_, progress_);
  if (absl::IsAlreadyExists(damaged.status())) return InTheWay(damaged.status().message());
  MXQ_RETURN_IF_ERROR(damaged.status());
  for (const Path& name : *damaged) {
    journal_->Forget(name);
    damaged_.push_back(name);
  }
  return absl::OkStatus();
}

// An outdated shard is an error, or parts that disagree would all succeed and leave no model.
absl::StatusOr<std::vector<Path>> ModelWriter::PendingShards() const {
  std::vector<Path> pending;
  for (const auto& [name, plan] : conversion_.shards) {
    MXQ_ASSIGN_OR_RETURN(const Journal::State state, journal_->StateOf(name));
    if (state == Journal::State::kAbsent) pending.push_back(name);
    if (state != Journal::State::kOutdated) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "another part made %s from other input or with other options; run every part with the "
        "same options, on the same files and not on copies of them",
        Quoted(name.native())));
  }
  return pending;
}

absl::Status ModelWriter::CopySideFiles() {
  std::vector<Task> tasks;
  for (const Path& name : conversion_.side_files) {
    if (journal_->Recall(name, {})) continue;
    const Inputs& source = conversion_.origins.at(name).sources;
    const Path staged = journal_->StagedPath(name);
    const auto commit = [=, this, &source](const std::string& checksum) {
      MXQ_RETURN_IF_ERROR(ReadyToPublish(source, staged));
      return journal_->Commit(name, checksum);
    };
    MXQ_ASSIGN_OR_RETURN(tasks.emplace_back(), ChecksumTask(source.stamps().begin()->first,
                                                            Covering::kPieces, staged, commit));
  }
  return RunTasks(tasks, client_, progress_);
}

// Gives the file's checksum.
absl::StatusOr<std::string> ModelWriter::StageText(const Path& name, const std::string& text) {
  const Path staged = journal_->StagedPath(name);
  MXQ_RETURN_IF_ERROR(WriteTextFile(staged, text));
  MXQ_RETURN_IF_ERROR(ReadyToPublish(conversion_.inputs, staged));
  return ChecksumOfFile(staged, client_);
}

absl::Status ModelWriter::Put(const Path& name, const std::string& text) {
  if (journal_->Recall(name, {})) return absl::OkStatus();
  MXQ_ASSIGN_OR_RETURN(const std::string checksum, StageText(name, text));
  return journal_->Commit(name, checksum);
}

// The config goes last: without it, no engine takes the folder for a model.
absl::Status ModelWriter::PutListingAndConfig() {
  MXQ_ASSIGN_OR_RETURN(const std::string checksum, StageText(kConfigName, conversion_.config_text));
  Listing listing = journal_->finished();
  listing[kConfigName] = {checksum};
  std::erase_if(listing, [](const auto& entry) { return !CanBeListed(entry.first); });
  MXQ_RETURN_IF_ERROR(Put(kConvertedListingName, EncodeListing(listing)));
  return journal_->Commit(kConfigName, checksum);
}

void ModelWriter::DescribeEarlierRuns(const std::set<Path>& shards, Report& report) const {
  std::ranges::set_difference(shards, converted_,
                              std::back_inserter(report.files[FileFate::kResumed]));
  WarnOfRemade(damaged_, report);
  if (discarded_.empty()) return;
  report.warnings.push_back(absl::StrFormat(
      "the input or the options have changed since the last run, so files of it were "
      "discarded: %d, such as %s",
      discarded_.size(), Quoted(discarded_.front().native())));
}

}  // namespace mxq::checkpoint
