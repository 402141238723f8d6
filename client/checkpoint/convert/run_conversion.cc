#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/convert/conversion.h"
#include "mxq/client/checkpoint/convert/journal.h"
#include "mxq/client/checkpoint/convert/model_folder.h"
#include "mxq/client/checkpoint/convert/model_index.h"
#include "mxq/client/checkpoint/convert/side_files.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Few enough that the order of a device's sums does not show in the report's file.
constexpr int kReportDigits = 4;

std::string FingerprintOf(const Conversion& conversion) {
  std::string text = conversion.config_text;
  for (const auto& [name, origin] : conversion.origins) {
    absl::StrAppend(&text, Quoted(name.native()), origin.Fingerprint());
  }
  return ChecksumOf(text);
}

// The two names that engines look for are claimed even if they go unused, so that a stranger's file
// cannot come to stand for the model.
std::map<Path, std::string> WantedFiles(const Conversion& conversion) {
  const std::string whole = FingerprintOf(conversion);
  std::map<Path, std::string> wanted = {
      {kLoneShardName, whole}, {kIndexName, whole}, {kReportName, whole}, {kConfigName, whole}};
  for (const auto& [name, text] : conversion.documents) wanted[name] = whole;
  for (const auto& [name, origin] : conversion.origins) wanted[name] = origin.Fingerprint();
  return wanted;
}

Report ReportOf(const Conversion& conversion) {
  Report report = {.facts = {{"dialect", NameOf(conversion.options.dialect)},
                             {"rule", NameOf(conversion.options.rule)}},
                   .files = {{"copied", conversion.side_files}, {"omitted", conversion.omitted}},
                   .warnings = conversion.warnings};
  for (const auto& [name, plan] : conversion.shards) report.Add(plan.tasks);
  report.Add(conversion.unsharded);
  const auto is_requantized = [](const Outcome* outcome) {
    return outcome->action == Action::kRequantized &&
           outcome->statistics.rowwise.sum_squared_error > 0;
  };
  if (const auto count = std::ranges::count_if(report.tensors, is_requantized); count > 0) {
    report.warnings.push_back(absl::StrFormat(
        "block-FP8 weights that were rounded a second time: %d; their error adds to the one they "
        "had, "
        "typically from 2.7%% to 3.8%% in all, so convert the unquantized model if you have it",
        count));
  }
  return report;
}

absl::Status CheckUnchanged(const Origin& origin) {
  for (const auto& [path, planned] : origin.stamps) {
    MXQ_ASSIGN_OR_RETURN(const File file, File::Open(path));
    MXQ_ASSIGN_OR_RETURN(const std::string stamp, file.Stamp());
    if (stamp == planned) continue;
    return absl::AbortedError(Quoted(path.native()) + " changed while it was being converted");
  }
  return absl::OkStatus();
}

// Of a folder that has a config and a report: that it is this conversion, and is still whole.
absl::Status CheckFinished(const Conversion& conversion) {
  const Path& folder = conversion.destination;
  MXQ_ASSIGN_OR_RETURN(const File file, File::Open(folder / kReportName));
  MXQ_ASSIGN_OR_RETURN(const std::string report,
                       file.ReadText(0, std::min(file.size(), kMaxTextBytes)));
  if (report.find(FingerprintOf(conversion)) == std::string::npos) {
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
  ModelWriter(Conversion& conversion, Journal& journal)
      : conversion_(conversion), journal_(journal) {}

  // The config goes last: without it, no engine takes the folder for a model.
  absl::StatusOr<Report> Write(Client& client, Progress& progress) {
    MXQ_RETURN_IF_ERROR(RunJobs(ShardJobs(), client, progress));
    for (const Path& name : conversion_.side_files) MXQ_RETURN_IF_ERROR(CopySideFile(name));

    Report report = ReportOf(conversion_);
    report.facts.emplace_back("fingerprint", FingerprintOf(conversion_));
    MXQ_RETURN_IF_ERROR(Put(kReportName, ReportJson(report, kReportDigits)));
    report.facts.pop_back();
    for (const auto& [name, text] : conversion_.documents) MXQ_RETURN_IF_ERROR(Put(name, text));
    MXQ_RETURN_IF_ERROR(Put(kConfigName, conversion_.config_text));

    report.files["resumed"] = resumed_;
    if (const std::vector<Path>& outdated = journal_.outdated(); !outdated.empty()) {
      report.warnings.push_back(absl::StrFormat(
          "the input or the options have changed since the last run, so files of it were "
          "discarded: %d, such as %s",
          outdated.size(), Quoted(outdated.front().native())));
    }
    return report;
  }

 private:
  std::vector<Job> ShardJobs() {
    std::vector<Job> jobs;
    for (auto& [name, plan] : conversion_.shards) {
      if (journal_.Recall(name, plan.tasks)) {
        resumed_.push_back(name);
        continue;
      }
      Job& job = jobs.emplace_back(WritingJob(plan, journal_.StagedPath(name)));
      job.close = [this, path = name, tasks = job.tasks, sync = job.close] {
        MXQ_RETURN_IF_ERROR(sync());
        return Commit(path, tasks);
      };
    }
    return jobs;
  }

  absl::Status CopySideFile(const Path& name) {
    if (journal_.Recall(name, {})) return absl::OkStatus();
    const Path& source = conversion_.origins.at(name).stamps.begin()->first;
    MXQ_ASSIGN_OR_RETURN(const File file, File::Open(source));
    MXQ_RETURN_IF_ERROR(CopyFile(file, journal_.StagedPath(name)));
    return Commit(name, {});
  }

  absl::Status Commit(const Path& name, std::span<const Task> tasks) {
    MXQ_RETURN_IF_ERROR(CheckUnchanged(conversion_.origins.at(name)));
    return journal_.Commit(name, tasks);
  }

  absl::Status Put(const Path& name, const std::string& text) {
    if (journal_.Recall(name, {})) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(WriteTextFile(journal_.StagedPath(name), text));
    return journal_.Commit(name);
  }

  Conversion& conversion_;
  Journal& journal_;
  std::vector<Path> resumed_;
};

absl::StatusOr<Report> ReportFinished(Conversion& conversion) {
  MXQ_RETURN_IF_ERROR(CheckFinished(conversion));
  MXQ_RETURN_IF_ERROR(Journal::Remove(conversion.destination));
  Report report = PreviewConversion(conversion);
  for (const auto& [name, plan] : conversion.shards) report.files["resumed"].push_back(name);
  report.warnings.push_back(absl::StrFormat(
      "this conversion was already finished, so nothing was written; its errors are in %s",
      kReportName));
  return report;
}

}  // namespace

Report PreviewConversion(Conversion& conversion) {
  for (auto& [name, plan] : conversion.shards) {
    for (Task& task : plan.tasks) {
      task.counted = std::nullopt;
      task.measured = false;
    }
  }
  return ReportOf(conversion);
}

absl::StatusOr<Report> RunConversion(Conversion& conversion, Client& client, Progress& progress) {
  const Path& folder = conversion.destination;
  if (Exists(folder / kConfigName) && Exists(folder / kReportName)) {
    return ReportFinished(conversion);
  }
  MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Journal> journal,
                       Journal::Open(folder, WantedFiles(conversion)));
  absl::StatusOr<Report> report = ModelWriter(conversion, *journal).Write(client, progress);
  if (report.ok()) MXQ_RETURN_IF_ERROR(Journal::Remove(folder));
  if (report.ok() || journal->finished_files() == 0) return report;
  return absl::Status(report.status().code(),
                      absl::StrFormat("%s; the next run will keep what is finished in %s",
                                      report.status().message(), Quoted(folder.native())));
}

}  // namespace mxq::checkpoint
