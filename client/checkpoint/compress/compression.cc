#include "mxq/client/checkpoint/compress/compression.h"

#include <functional>
#include <set>
#include <utility>

#include "mxq/client/checkpoint/file_kind.h"
#include "mxq/client/checkpoint/model/config.h"
#include "mxq/client/checkpoint/replacing.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// The files of `tree` that are not in `handled`.
template <typename Handler>
std::vector<Path> OtherFiles(const Tree& tree, const std::map<Path, Handler>& handled) {
  std::vector<Path> others = tree.files;
  std::erase_if(others, [&](const Path& name) { return handled.contains(name); });
  return others;
}

// Makes attempts until each file has had one that stands. `copies` run beside the first.
absl::Status CompressFiles(Compression& compression, std::span<Task> copies, const Path& staged,
                           Client& client, Progress& progress) {
  std::set<Path> unsettled;
  for (const auto& [name, file] : compression.files) unsettled.insert(name);
  while (!unsettled.empty()) {
    std::vector<Job> jobs = {{std::exchange(copies, {})}};
    for (const Path& name : unsettled) {
      std::error_code absent;
      std::filesystem::remove(Under(staged, name), absent);
      jobs.push_back(compression.files.at(name).Attempt(Under(staged, name)));
    }
    MXQ_RETURN_IF_ERROR(RunJobs(jobs, client, progress));
    std::erase_if(unsettled,
                  [&](const Path& name) { return !compression.files.at(name).Reconsider(); });
  }
  return absl::OkStatus();
}

absl::Status WriteCompressed(Compression& compression, const Path& staged, Client& client,
                             Progress& progress) {
  const Tree& tree = compression.tree;
  Listing listing;
  std::vector<Task> copies;
  for (const Path& name : OtherFiles(tree, compression.files)) {
    const auto record = [&entry = listing[name]](const std::string& checksum) {
      entry = checksum;
      return absl::OkStatus();
    };
    MXQ_ASSIGN_OR_RETURN(copies.emplace_back(),
                         ChecksumTask(tree.root / name, staged / name, record));
  }
  MXQ_RETURN_IF_ERROR(CompressFiles(compression, copies, staged, client, progress));
  if (!tree.is_folder) return absl::OkStatus();

  for (const auto& [name, file] : compression.files) listing[name] = file.checksum();
  MXQ_ASSIGN_OR_RETURN(const std::string text, EncodeListing(listing));
  return WriteTextFile(staged / kListingName, text);
}

absl::Status WriteRestored(Decompression& decompression, const Path& staged, Client& client,
                           Progress& progress) {
  const Tree& tree = decompression.tree;
  std::vector<Task> copies;
  for (const Path& name : OtherFiles(tree, decompression.files)) {
    const auto check =
        std::bind_front(CheckListed, std::cref(decompression.listing), std::cref(tree), name);
    MXQ_ASSIGN_OR_RETURN(copies.emplace_back(),
                         ChecksumTask(tree.root / name, staged / name, check));
  }
  std::vector<Job> jobs = {{copies}};
  for (auto& [name, plan] : decompression.plans) {
    jobs.push_back(WritingJob(plan, Under(staged, name)));
  }
  return RunJobs(jobs, client, progress);
}

// `file` must outlive the plan.
FilePlan PlanRestoring(const CompressedFile& file, const Path& name) {
  FilePlan plan = {.metadata = file.metadata};
  for (const CompressedFile::Tensor& tensor : file.tensors) {
    Task task = {tensor.Describe(name), {{tensor.entry.original}}};
    task.cut = [&tensor](Task& self) { return tensor.Restore(WriterTo(self.outputs)); };
    plan.tasks.push_back(std::move(task));
  }
  return plan;
}

}  // namespace

absl::StatusOr<Compression> PlanCompression(const Path& input, CompressOptions options) {
  Compression compression;
  MXQ_ASSIGN_OR_RETURN(compression.tree, ListTree(input));
  Listing names;
  for (const Path& name : compression.tree.files) {
    names[name];
    if (name == kListingName) {
      return InvalidArgument("%s is already compressed", Quoted(input.native()));
    }
    if (!IsSafetensors(name)) continue;
    MXQ_ASSIGN_OR_RETURN(const Safetensors source, OpenSafetensors(Under(input, name)));
    MXQ_RETURN_IF_ERROR(CheckNotCompressed(source));
    compression.files.try_emplace(name, source, name, options.zstd, options.keep);
  }
  if (compression.files.empty()) {
    return InvalidArgument(
        "%s holds no .safetensors file; mxq does not read pickles, such as .pt, "
        ".bin and .distcp files",
        Quoted(input.native()));
  }
  MXQ_RETURN_IF_ERROR(EncodeListing(names).status());  // Now, rather than after all the work.
  options.keep.WarnOfUnused(compression.warnings);
  return compression;
}

absl::StatusOr<Decompression> PlanDecompression(const Path& input) {
  Decompression result;
  MXQ_ASSIGN_OR_RETURN(result.tree, ListTree(input));
  MXQ_ASSIGN_OR_RETURN(result.listing, TakeListing(result.tree, result.warnings));
  for (const Path& name : result.tree.files) {
    if (!IsSafetensors(name)) continue;
    MXQ_ASSIGN_OR_RETURN(Safetensors source, OpenSafetensors(Under(input, name)));
    if (result.tree.is_folder && !IsCompressed(source) && !result.listing.contains(name)) continue;
    CompressedFile& file = result.files[name];
    MXQ_ASSIGN_OR_RETURN(file, CompressedFile::Open(std::move(source)));
    MXQ_RETURN_IF_ERROR(CheckListed(result.listing, result.tree, name, file.checksum));
    WarnIfUnlisted(result.listing, name, result.warnings);
    result.plans[name] = PlanRestoring(file, name);
  }
  if (!result.files.empty()) return result;
  return InvalidArgument("%s holds no compressed file", Quoted(input.native()));
}

absl::StatusOr<Report> RunCompression(Compression& compression, const Path& output, Client& client,
                                      Progress& progress) {
  MXQ_RETURN_IF_ERROR(PublishTree(compression.tree, output, kListingName, [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(CheckReplaceable(output, IsCompressed));
    return WriteCompressed(compression, staged, client, progress);
  }));
  Report report = {.files = {{"copied", OtherFiles(compression.tree, compression.files)}},
                   .warnings = compression.warnings};
  for (const auto& [name, file] : compression.files) report.Add(file.tasks());
  return report;
}

absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Path& output,
                                        Client& client, Progress& progress) {
  MXQ_RETURN_IF_ERROR(PublishTree(decompression.tree, output, kConfigName, [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(CheckReplaceable(output, /*is_own_kind=*/nullptr));
    return WriteRestored(decompression, staged, client, progress);
  }));
  Report report = {.files = {{"copied", OtherFiles(decompression.tree, decompression.files)}},
                   .warnings = decompression.warnings};
  for (const auto& [name, plan] : decompression.plans) report.Add(plan.tasks);
  return report;
}

}  // namespace mxq::checkpoint
