// Decides, by what the destination holds, whether to write, check or replace it.

#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/convert/conversion_report.h"
#include "mxq/checkpoint/convert/model_writer.h"
#include "mxq/checkpoint/convert/shards.h"
#include "mxq/checkpoint/convert/side_files.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/store/refill.h"
#include "mxq/checkpoint/store/renames.h"
#include "mxq/checkpoint/store/stage.h"

namespace mxq::checkpoint {
namespace {

class ConversionRun {
 public:
  ConversionRun(Conversion& conversion, Fingerprints prints, Client& client, Progress& progress)
      : conversion_(conversion), prints_(std::move(prints)), client_(client), progress_(progress) {}

  absl::StatusOr<Report> Run() {
    MXQ_ASSIGN_OR_RETURN(const bool is_folder, IsFolder(folder_));
    if (is_folder) MXQ_RETURN_IF_ERROR(UndoKilledRefills(folder_, kConfigName));
    MXQ_ASSIGN_OR_RETURN(const bool was_finished, IsFinished(folder_));
    MXQ_ASSIGN_OR_RETURN(const bool replaces, is_folder ? Replaces(was_finished) : false);
    if (replaces) return Replace();
    if (was_finished) return ReportFinished(/*mend=*/true);

    ModelWriter writer(conversion_, prints_, folder_, client_, progress_);
    absl::StatusOr<Report> report = writer.Write();
    // If another process has completed the model, and taken the journal from under this one, then
    // whatever this one found or failed at no longer matters.
    if (writer.completed_model() || !IsFinished(folder_).value_or(false)) return report;
    return ReportFinished(/*mend=*/false);
  }

 private:
  // A part never does: one that came late would replace the model that the others had just made.
  absl::StatusOr<bool> Replaces(bool was_finished) const {
    if (!conversion_.options.force || conversion_.options.part) return false;
    MXQ_ASSIGN_OR_RETURN(const bool has_journal, Exists(folder_ / kJournalName));
    if (has_journal && !was_finished) return false;
    MXQ_ASSIGN_OR_RETURN(const std::vector<Path> entries, ListContents(folder_));
    return !entries.empty();
  }

  // What is there stays until the new model is whole, in a hidden folder where it can be resumed.
  absl::StatusOr<Report> Replace() {
    const Output output = {folder_, /*force=*/true};
    const Path successor = folder_ / kSuccessorName;
    MXQ_ASSIGN_OR_RETURN(const Storage::Lock lock, StorageOf(folder_).LockFolder(folder_));
    MXQ_RETURN_IF_ERROR(FindReplacedEntries(output, conversion_.inputs).status());
    MXQ_ASSIGN_OR_RETURN(const bool has_journal, Exists(successor / kJournalName));
    MXQ_ASSIGN_OR_RETURN(const bool is_finished, IsFinished(successor));
    if (!has_journal || is_finished) MXQ_RETURN_IF_ERROR(RemoveAll(successor));

    MXQ_ASSIGN_OR_RETURN(Report report,
                         ModelWriter(conversion_, prints_, successor, client_, progress_).Write());
    MXQ_RETURN_IF_ERROR(Refill(output, conversion_.inputs, successor, kConfigName));
    return report;
  }

  absl::StatusOr<Report> ReportFinished(bool mend) {
    MXQ_RETURN_IF_ERROR(CheckSameConversion());
    const absl::StatusOr<std::vector<Path>> remade = mend ? Mend() : std::vector<Path>();
    const absl::Status whole = remade.ok() ? CheckPresent() : remade.status();
    if (!whole.ok()) {
      return absl::Status(
          whole.code(),
          absl::StrFormat("%s was finished, but is no longer whole: %s; --force converts it again",
                          Quoted(folder_.native()), whole.message()));
    }
    ForgetErrors(conversion_);
    Report report = ReportOfModel(conversion_);
    report.facts[Fact::kFingerprint] = prints_.whole;
    std::set<Path> kept = AllShards(conversion_);
    for (const Path& name : *remade) kept.erase(name);
    report.files[FileFate::kResumed].assign(kept.begin(), kept.end());
    report.warnings.push_back(
        absl::StrFormat("this conversion was already finished; its errors are in %s", kReportName));
    WarnOfRemade(*remade, report);
    return report;
  }

  absl::Status CheckSameConversion() const {
    MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(folder_ / kReportName));
    MXQ_ASSIGN_OR_RETURN(const std::string report, file->ReadStart(kMaxTextBytes));
    if (report.find(prints_.whole) != std::string::npos) return absl::OkStatus();
    return absl::AlreadyExistsError(absl::StrFormat(
        "%s is not empty: it holds a finished conversion, from other input or with other options; "
        "name another folder, or %s",
        Quoted(folder_.native()),
        conversion_.options.part ? "delete it, which --part never does"
                                 : "replace it with --force"));
  }

  absl::Status CheckPresent() const {
    MXQ_RETURN_IF_ERROR(OpenModelFolder(folder_).status());
    for (const Path& name : conversion_.side_files) {
      MXQ_RETURN_IF_ERROR(File::Open(folder_ / name).status());
    }
    for (const auto& [name, text] : conversion_.documents) {
      MXQ_RETURN_IF_ERROR(File::Open(folder_ / name).status());
    }
    return absl::OkStatus();
  }

  // Makes the lost and damaged shards of a finished folder again, and gives their names.
  absl::StatusOr<std::vector<Path>> Mend() {
    const Path list = folder_ / kConvertedListingName;
    MXQ_ASSIGN_OR_RETURN(const Listing listing, ReadConvertedListing(folder_));
    MXQ_ASSIGN_OR_RETURN(std::vector<Path> damaged,
                         FindDamagedShards(conversion_, folder_, listing, client_, progress_));
    if (damaged.empty()) return damaged;

    MXQ_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::OpenFor(folder_, /*name=*/""));
    std::vector<FileJob> jobs;
    for (const Path& name : damaged) {
      const Path staged = stage->path() / std::to_string(jobs.size());
      const auto put_back = [&, staged](const std::string& checksum) {
        MXQ_RETURN_IF_ERROR(CheckMatches(checksum, listing.at(name), folder_ / name, list));
        MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(folder_, name));
        return MoveOver(staged, path);
      };
      jobs.push_back(ShardJob(conversion_, name, staged, client_, put_back));
    }
    MXQ_RETURN_IF_ERROR(RunJobs(jobs, client_, progress_));
    return damaged;
  }

  Conversion& conversion_;
  const Path& folder_ = conversion_.destination;
  const Fingerprints prints_;
  Client& client_;
  Progress& progress_;
};

absl::StatusOr<Sizes> SizesOf(const Conversion& conversion) {
  Sizes sizes;
  for (const auto& [path, stamp] : conversion.inputs.stamps()) {
    MXQ_ASSIGN_OR_RETURN(const int64_t bytes, FileSize(path));
    sizes.input += bytes;
  }
  MXQ_ASSIGN_OR_RETURN(sizes.output, CountBytesUnder(conversion.destination));
  return sizes;
}

}  // namespace

absl::StatusOr<Report> RunConversion(Conversion& conversion, Client& client, Progress& progress) {
  MXQ_ASSIGN_OR_RETURN(Fingerprints prints, Fingerprints::Of(conversion));
  MXQ_ASSIGN_OR_RETURN(Report report,
                       ConversionRun(conversion, std::move(prints), client, progress).Run());
  DescribePart(conversion, report);
  if (!report.files[FileFate::kPending].empty()) return report;

  const absl::StatusOr<Sizes> sizes = SizesOf(conversion);
  if (sizes.ok()) report.file_bytes = *sizes;
  absl::Status tidied = Journal::Remove(conversion.destination);
  tidied.Update(sizes.status());
  if (!tidied.ok()) {
    report.warnings.push_back(absl::StrCat("the model is whole, but ", tidied.message()));
  }
  return report;
}

}  // namespace mxq::checkpoint
