#include "mxq/checkpoint/compress/decompression.h"

#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/bases.h"
#include "mxq/checkpoint/compress/publishing.h"
#include "mxq/checkpoint/model/config.h"

namespace mxq::checkpoint {
namespace {

// `file` must outlive the plan.
FilePlan PlanRestoring(const CompressedFile& file, const Path& name) {
  FilePlan plan = {.metadata = file.manifest.metadata, .header = file.manifest.header};
  for (const CompressedTensor& tensor : file.manifest.tensors) {
    Task& task = plan.tasks.emplace_back(file.Describe(tensor, RestoredName(name, file.manifest)));
    task.outputs = {tensor.original};
    task.cut = [&](Task& self) { return file.Restore(tensor, WriterTo(self.outputs)); };
  }
  return plan;
}

Path OutputNameOf(const Decompression& decompression, const Path& name) {
  const auto file = decompression.files.find(name);
  return file != decompression.files.end() ? RestoredName(name, file->second.manifest) : name;
}

absl::Status WriteRestored(Decompression& decompression, const Path& staged, Client& client,
                           Progress& progress) {
  const ListedTree& source = decompression.source;
  std::vector<Task> copies;
  std::vector<FileJob> jobs(1);
  for (const Path& name : source.tree().files) {
    // The folder of a link may have had no file, and so been lost in a copy.
    if (source.HolderOf(name) != name) MXQ_RETURN_IF_ERROR(PrepareEntry(staged, name).status());
    const Path path = Under(staged, OutputNameOf(decompression, name));
    if (decompression.plans.contains(name)) {
      jobs.push_back(WritingJob(decompression.plans.at(name), path));
    } else {
      MXQ_ASSIGN_OR_RETURN(copies.emplace_back(), source.ReadingTask(name, path));
    }
  }
  jobs.front() = {copies};
  return RunJobs(jobs, client, progress);
}

}  // namespace

absl::StatusOr<Decompression> PlanDecompression(const Path& input,
                                                const std::optional<Path>& base) {
  Decompression result;
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(input));
  MXQ_RETURN_IF_ERROR(result.inputs.Add(tree));
  MXQ_ASSIGN_OR_RETURN(result.source, ListedTree::Open(tree));
  Bases bases(base);
  for (const Path& name : result.source.tree().files) {
    MXQ_ASSIGN_OR_RETURN(ListedTree::Member member, result.source.OpenMember(name));
    if (CompressedFile* const file = std::get_if<CompressedFile>(&member)) {
      MXQ_RETURN_IF_ERROR(bases.AttachTo(*file));
      result.plans[name] = PlanRestoring(result.files[name] = std::move(*file), name);
    }
  }
  result.inputs.Add(bases.inputs());
  if (!result.files.empty() || !result.source.listing().empty()) return result;
  return InvalidArgument("%s %s compressed file", Quoted(input.native()),
                         tree.is_folder ? "holds no" : "is not a");
}

absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Output& output,
                                        Client& client, Progress& progress) {
  const Tree& tree = decompression.source.tree();
  Report report = {.files = {{FileFate::kCopied, {}}}, .warnings = decompression.source.warnings()};
  Sources sources;
  for (const Path& name : tree.files) {
    const Path restored = OutputNameOf(decompression, name);
    MXQ_RETURN_IF_ERROR(AddSource(sources, restored, decompression.source.HolderOf(name)));
    const auto file = decompression.files.find(name);
    if (file == decompression.files.end()) {
      report.files[FileFate::kCopied].push_back(name);
    } else if (file->second.manifest.is_opaque && tree.is_folder) {
      report.files[FileFate::kPacked].push_back(restored);
    }
  }
  std::string mark;
  const Producer write = [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(WriteRestored(decompression, staged, client, progress));
    MXQ_ASSIGN_OR_RETURN(mark, tree.is_folder ? MarkFor(staged) : "");
    return absl::OkStatus();
  };
  MXQ_ASSIGN_OR_RETURN(report.file_bytes, PublishLike(tree, sources, output, decompression.inputs,
                                                      kConfigName, write));
  if (tree.is_folder) StorageOf(output.path).SetMark(output.path, mark);
  for (const auto& [name, plan] : decompression.plans) report.Add(plan.tasks);
  return report;
}

}  // namespace mxq::checkpoint
