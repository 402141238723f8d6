#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/convert/conversion.h"
#include "mxq/client/checkpoint/convert/conversion_report.h"
#include "mxq/client/checkpoint/convert/journal.h"
#include "mxq/client/checkpoint/convert/side_files.h"
#include "mxq/client/checkpoint/model/folder.h"
#include "mxq/client/checkpoint/model/index.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Few enough that the order of a device's sums does not show in the report's file.
constexpr int kReportDigits = 4;

struct Fingerprints {
  std::string whole;
  std::map<Path, std::string> files;
};

absl::StatusOr<Fingerprints> FingerprintsOf(const Conversion& conversion) {
  Fingerprints prints;
  std::string text = conversion.config_text;
  for (const auto& [name, origin] : conversion.origins) {
    MXQ_ASSIGN_OR_RETURN(prints.files[name], origin.Fingerprint());
    absl::StrAppend(&text, Quoted(name.native()), prints.files[name]);
  }
  prints.whole = ChecksumOf(text);
  // The two names that engines look for are wanted even if they go unused, so that a stranger's
  // file cannot come to stand for the model.
  for (const char* name : {kLoneShardName, kIndexName, kReportName, kConfigName}) {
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

// Of a folder that IsFinished: that it is this conversion, and is still whole.
absl::Status CheckFinished(const Conversion& conversion, const std::string& fingerprint) {
  const Path& folder = conversion.destination;
  MXQ_ASSIGN_OR_RETURN(const File file, File::Open(folder / kReportName));
  MXQ_ASSIGN_OR_RETURN(const std::string report,
                       file.ReadText(0, std::min(file.size(), kMaxTextBytes)));
  if (report.find(fingerprint) == std::string::npos) {
    return absl::AlreadyExistsError(absl::StrFormat(
        "%s is not empty: it holds a finished conversion, from other input or with other options; "
        "delete it, or name another folder",
        Quoted(folder.native())));
  }
  absl::Status whole = OpenModelFolder(folder).status();
  for (const Path& name : conversion.side_files) whole.Update(File::Open(folder / name).status());
  for (const auto& [name, text] : conversion.documents) {
    whole.Update(File::Open(folder / name).status());
  }
  return WithContext(whole, Quoted(folder.native()) + " was finished, but is no longer whole");
}

class ModelWriter {
 public:
  ModelWriter(Conversion& conversion, const Fingerprints& prints, Client& client,
              Progress& progress)
      : conversion_(conversion), prints_(prints), client_(client), progress_(progress) {}

  absl::StatusOr<Report> Write() {
    absl::StatusOr<Report> report = conversion_.options.part ? WritePart() : WriteModel({});
    const bool kept_files = journal_ && journal_->finished_files() > 0;
    journal_ = nullptr;
    if (report.ok() || !kept_files) return report;
    return absl::Status(
        report.status().code(),
        absl::StrFormat("%s; the next run will keep what is finished in %s",
                        report.status().message(), Quoted(conversion_.destination.native())));
  }

  bool completed_model() const { return completed_model_; }

 private:
  // Each part finishes its shards before it looks at the others', so the last sees them all. What
  // remains is then a resumed conversion that has no shard left to make.
  absl::StatusOr<Report> WritePart() {
    const std::set<Path> own = OwnShards(conversion_);
    const std::function<void()>& on_wait = conversion_.options.on_wait;
    MXQ_RETURN_IF_ERROR(WriteShards(own, {.names = own, .on_wait = on_wait}));
    MXQ_ASSIGN_OR_RETURN(std::vector<Path> pending, PendingShards());
    if (pending.empty()) return WriteModel({.on_wait = on_wait});

    Report report = ReportOfShards(conversion_, own);
    DescribeEarlierRuns(own, report);
    report.files["pending"] = std::move(pending);
    return report;
  }

  // The config goes last: without it, no engine takes the folder for a model.
  absl::StatusOr<Report> WriteModel(const Claim& claim) {
    const std::set<Path> shards = AllShards(conversion_);
    MXQ_RETURN_IF_ERROR(WriteShards(shards, claim));
    for (const Path& name : conversion_.side_files) MXQ_RETURN_IF_ERROR(CopySideFile(name));

    Report report = ReportOfModel(conversion_);
    report.facts.emplace_back("fingerprint", prints_.whole);
    MXQ_RETURN_IF_ERROR(Put(kReportName, ReportJson(report, kReportDigits)));
    report.facts.pop_back();
    for (const auto& [name, text] : conversion_.documents) MXQ_RETURN_IF_ERROR(Put(name, text));
    MXQ_RETURN_IF_ERROR(Put(kConfigName, conversion_.config_text));
    completed_model_ = true;

    DescribeEarlierRuns(shards, report);
    return report;
  }

  absl::Status WriteShards(const std::set<Path>& shards, const Claim& claim) {
    journal_ = nullptr;  // Two parts that kept their claims would each wait for the other's.
    MXQ_ASSIGN_OR_RETURN(journal_,
                         Journal::Open(conversion_.destination, prints_.files, claim, IsFinished));
    std::ranges::copy(journal_->outdated(), std::back_inserter(discarded_));

    std::vector<Path> names;
    std::vector<Job> jobs;
    for (const Path& name : shards) {
      if (journal_->Recall(name, conversion_.shards.at(name).tasks)) continue;
      names.push_back(name);
      jobs.push_back(ShardJob(name));
    }
    converted_.insert(names.begin(), names.end());
    MXQ_RETURN_IF_ERROR(journal_->RemovePartials(names));
    return RunJobs(jobs, client_, progress_);
  }

  Job ShardJob(const Path& name) {
    Job job = WritingJob(conversion_.shards.at(name), journal_->StagedPath(name));
    job.close = [this, name, tasks = job.tasks, sync = job.close] {
      MXQ_RETURN_IF_ERROR(sync());
      return Commit(name, tasks);
    };
    return job;
  }

  // An outdated shard is an error, or parts that disagree would all succeed and leave no model.
  absl::StatusOr<std::vector<Path>> PendingShards() const {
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

  absl::Status CopySideFile(const Path& name) {
    if (journal_->Recall(name, {})) return absl::OkStatus();
    const Path& source = conversion_.origins.at(name).stamps.begin()->first;
    MXQ_ASSIGN_OR_RETURN(const File file, File::Open(source));
    MXQ_RETURN_IF_ERROR(CopyFile(file, journal_->StagedPath(name)));
    return Commit(name, {});
  }

  absl::Status Commit(const Path& name, std::span<const Task> tasks) {
    MXQ_RETURN_IF_ERROR(conversion_.origins.at(name).CheckUnchanged());
    return journal_->Commit(name, tasks);
  }

  absl::Status Put(const Path& name, const std::string& text) {
    if (journal_->Recall(name, {})) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(WriteTextFile(journal_->StagedPath(name), text));
    return journal_->Commit(name);
  }

  void DescribeEarlierRuns(const std::set<Path>& shards, Report& report) const {
    std::ranges::set_difference(shards, converted_, std::back_inserter(report.files["resumed"]));
    if (discarded_.empty()) return;
    report.warnings.push_back(absl::StrFormat(
        "the input or the options have changed since the last run, so files of it were "
        "discarded: %d, such as %s",
        discarded_.size(), Quoted(discarded_.front().native())));
  }

  Conversion& conversion_;
  const Fingerprints& prints_;
  Client& client_;
  Progress& progress_;
  std::unique_ptr<Journal> journal_;
  std::set<Path> converted_;
  std::vector<Path> discarded_;
  bool completed_model_ = false;
};

absl::StatusOr<Report> ReportFinished(Conversion& conversion, const std::string& fingerprint) {
  MXQ_RETURN_IF_ERROR(CheckFinished(conversion, fingerprint));
  ForgetErrors(conversion);
  Report report = ReportOfModel(conversion);
  std::ranges::copy(AllShards(conversion), std::back_inserter(report.files["resumed"]));
  report.warnings.push_back(
      absl::StrFormat("this conversion was already finished; its errors are in %s", kReportName));
  return report;
}

absl::StatusOr<Report> WriteUnlessFinished(Conversion& conversion, Client& client,
                                           Progress& progress) {
  MXQ_ASSIGN_OR_RETURN(const Fingerprints prints, FingerprintsOf(conversion));
  MXQ_ASSIGN_OR_RETURN(const bool was_finished, IsFinished(conversion.destination));
  if (!was_finished) {
    ModelWriter writer(conversion, prints, client, progress);
    absl::StatusOr<Report> report = writer.Write();
    // If another process has completed the model, and taken the journal from under this one, then
    // whatever this one found or failed at no longer matters.
    if (writer.completed_model() || !IsFinished(conversion.destination).value_or(false)) {
      return report;
    }
  }
  return ReportFinished(conversion, prints.whole);
}

}  // namespace

absl::StatusOr<Report> RunConversion(Conversion& conversion, Client& client, Progress& progress) {
  MXQ_ASSIGN_OR_RETURN(Report report, WriteUnlessFinished(conversion, client, progress));
  const bool is_complete = report.files["pending"].empty();
  const absl::Status tidied =
      is_complete ? Journal::Remove(conversion.destination) : absl::OkStatus();
  if (!tidied.ok()) {
    report.warnings.push_back(absl::StrCat("the model is whole, but ", tidied.message()));
  }
  DescribePart(conversion, report);
  return report;
}

}  // namespace mxq::checkpoint
