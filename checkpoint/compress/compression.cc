#include "mxq/checkpoint/compress/compression.h"

#include <set>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/tasks/checksum_task.h"

namespace mxq::checkpoint {
namespace {

// Each file of an output, and the file of the input that it is made of.
using Sources = std::map<Path, Path>;

// `rename` gives the names of those in `handled`. The rest keep theirs.
template <typename Handler>
absl::StatusOr<Sources> NameOutputs(const Tree& tree, const std::map<Path, Handler>& handled,
                                    Path (*rename)(const Path&)) {
  Sources sources;
  for (const Path& name : tree.files) {
    const auto [entry, is_new] =
        sources.emplace(handled.contains(name) ? rename(name) : name, name);
    if (is_new) continue;
    return InvalidArgument("%s and %s would both become %s; move one of them away",
                           Quoted(entry->second.native()), Quoted(name.native()),
                           Quoted(entry->first.native()));
  }
  return sources;
}

// The files of `tree` that are not in `handled`.
template <typename Handler>
std::vector<Path> OtherFiles(const Tree& tree, const std::map<Path, Handler>& handled) {
  std::vector<Path> others = tree.files;
  std::erase_if(others, [&](const Path& name) { return handled.contains(name); });
  return others;
}

// Publishes a file or a folder, as `like` is, and with its permissions. `produce` finds the folders
// made. Gives the sizes of both.
absl::StatusOr<Sizes> PublishLike(const Tree& like, const Sources& sources, const Output& output,
                                  const Inputs& inputs, const Path& keystone,
                                  const Producer& produce) {
  std::vector<Path> folders = like.folders;
  if (like.is_folder) folders.emplace_back();
  Sizes sizes;
  const Producer produce_alike = [&](const Path& staged) {
    for (const Path& folder : folders) {
      MXQ_RETURN_IF_ERROR(PrepareEntry(staged, folder / "").status());
      MXQ_RETURN_IF_ERROR(CopyPermissions(Under(like.root, folder), Under(staged, folder)));
    }
    MXQ_RETURN_IF_ERROR(produce(staged));
    for (const auto& [name, source] : sources) {
      MXQ_RETURN_IF_ERROR(CopyPermissions(Under(like.root, source), Under(staged, name)));
    }
    for (const Path& folder : folders) MXQ_RETURN_IF_ERROR(SyncFolder(Under(staged, folder)));
    MXQ_ASSIGN_OR_RETURN(sizes.input, CountBytesUnder(like.root));
    MXQ_ASSIGN_OR_RETURN(sizes.output, CountBytesUnder(staged));
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(like.is_folder ? PublishFolder(output, inputs, keystone, produce_alike)
                                     : PublishFile(output, inputs, produce_alike));
  return sizes;
}

// Makes attempts until each file has had one that stands. `copies` run beside the first.
absl::Status CompressFiles(Compression& compression, std::span<Task> copies, const Path& staged,
                           Client& client, Progress& progress) {
  std::set<Path> unsettled;
  for (const auto& [name, file] : compression.files) unsettled.insert(name);
  while (!unsettled.empty()) {
    std::vector<FileJob> jobs = {{std::exchange(copies, {})}};
    for (const Path& name : unsettled) {
      const Path path = Under(staged, CompressedName(name));
      MXQ_RETURN_IF_ERROR(RemoveAlone(path));
      jobs.push_back(compression.files.at(name).Attempt(path));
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
    MXQ_ASSIGN_OR_RETURN(copies.emplace_back(),
                         ChecksumTask(tree.root / name, Covering::kPieces, staged / name,
                                      KeepIn(listing[name].checksum)));
  }
  MXQ_RETURN_IF_ERROR(CompressFiles(compression, copies, staged, client, progress));
  if (!tree.is_folder) return absl::OkStatus();

  for (const auto& [name, file] : compression.files) {
    listing[CompressedName(name)] = {file.checksum(), Covering::kManifest};
  }
  return WriteTextFile(staged / kCompressedListingName, EncodeListing(listing));
}

absl::Status WriteRestored(Decompression& decompression, const Path& staged, Client& client,
                           Progress& progress) {
  const ListedTree& source = decompression.source;
  std::vector<Task> copies;
  for (const Path& name : OtherFiles(source.tree(), decompression.files)) {
    MXQ_ASSIGN_OR_RETURN(copies.emplace_back(), source.ReadingTask(name, staged / name));
  }
  std::vector<FileJob> jobs = {{copies}};
  for (auto& [name, plan] : decompression.plans) {
    jobs.push_back(WritingJob(plan, Under(staged, RestoredName(name))));
  }
  return RunJobs(jobs, client, progress);
}

// `file` must outlive the plan.
FilePlan PlanRestoring(const CompressedFile& file, const Path& name) {
  FilePlan plan = {.metadata = file.manifest.metadata, .header = file.manifest.header};
  for (const CompressedTensor& tensor : file.manifest.tensors) {
    Task task = {CompressedFile::Describe(tensor, name), {tensor.original}};
    task.cut = [&](Task& self) { return file.Restore(tensor, WriterTo(self.outputs)); };
    plan.tasks.push_back(std::move(task));
  }
  return plan;
}

// One that nobody asked to round needs no reason. The patterns learn what they match.
std::optional<std::string> ReasonByOptions(CompressOptions& options, const Outcome& each) {
  const std::string full_name = each.FullName();
  const bool kept = options.keep.Match({each.tensor.name, full_name});
  const bool named_with_file = options.lossy.MatchQualified(full_name);
  if (!options.lossy.Match({each.tensor.name}) && !named_with_file) return "";
  return kept ? "matches --keep" : ReasonToKeep(each.tensor);
}

// A mistyped --keep would cost the tensors that it was meant for.
absl::Status CheckAllMatched(const CompressOptions& options) {
  for (const Patterns* patterns : {&options.lossy, &options.keep}) {
    const std::vector<std::string> complaints = patterns->Unused();
    if (!complaints.empty()) return absl::InvalidArgumentError(complaints.front());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Compression> PlanCompression(const Path& input, CompressOptions options) {
  Compression compression;
  MXQ_ASSIGN_OR_RETURN(compression.tree, ListTree(input));
  const Tree& tree = compression.tree;
  if (tree.Has(kCompressedListingName)) {
    return InvalidArgument("%s is already compressed", Quoted(input.native()));
  }
  MXQ_RETURN_IF_ERROR(compression.inputs.Add(tree));
  for (const Path& name : tree.files) {
    if (!CanBeListed(name)) {
      return InvalidArgument("the file's name %s is not UTF-8", Quoted(name.native()));
    }
    if (!IsSafetensors(name)) continue;
    MXQ_ASSIGN_OR_RETURN(const Safetensors source, OpenSafetensors(Under(input, name)));
    MXQ_RETURN_IF_ERROR(CheckNotCompressed(source));
    compression.files.try_emplace(name, source, name, options.zstd,
                                  std::bind_front(ReasonByOptions, std::ref(options)));
  }
  MXQ_RETURN_IF_ERROR(CheckShards(tree, tree.files));
  if (compression.files.empty()) {
    return InvalidArgument(
        "%s holds no .safetensors file; mxq does not read pickles, such as .pt, "
        ".bin and .distcp files",
        Quoted(input.native()));
  }
  MXQ_RETURN_IF_ERROR(CheckAllMatched(options));
  return compression;
}

absl::StatusOr<Decompression> PlanDecompression(const Path& input) {
  Decompression result;
  MXQ_ASSIGN_OR_RETURN(const Tree tree, ListTree(input));
  MXQ_RETURN_IF_ERROR(result.inputs.Add(tree));
  MXQ_ASSIGN_OR_RETURN(result.source, ListedTree::Open(tree));
  for (const Path& name : result.source.tree().files) {
    MXQ_ASSIGN_OR_RETURN(ListedTree::Member member, result.source.OpenMember(name));
    if (CompressedFile* const file = std::get_if<CompressedFile>(&member)) {
      result.plans[name] = PlanRestoring(result.files[name] = std::move(*file), RestoredName(name));
    }
  }
  if (!result.files.empty()) return result;
  return InvalidArgument("%s %s compressed file", Quoted(input.native()),
                         tree.is_folder ? "holds no" : "is not a");
}

absl::StatusOr<Report> RunCompression(Compression& compression, const Output& output,
                                      Client& client, Progress& progress) {
  const Tree& tree = compression.tree;
  Report report = {.files = {{FileFate::kCopied, OtherFiles(tree, compression.files)}}};
  MXQ_ASSIGN_OR_RETURN(const Sources sources, NameOutputs(tree, compression.files, CompressedName));
  const Producer write = [&](const Path& staged) {
    return WriteCompressed(compression, staged, client, progress);
  };
  MXQ_ASSIGN_OR_RETURN(report.file_bytes, PublishLike(tree, sources, output, compression.inputs,
                                                      kCompressedListingName, write));
  for (const auto& [name, file] : compression.files) report.Add(file.tasks());
  return report;
}

absl::StatusOr<Report> RunDecompression(Decompression& decompression, const Output& output,
                                        Client& client, Progress& progress) {
  const Tree& tree = decompression.source.tree();
  Report report = {.files = {{FileFate::kCopied, OtherFiles(tree, decompression.files)}},
                   .warnings = decompression.source.warnings()};
  MXQ_ASSIGN_OR_RETURN(const Sources sources, NameOutputs(tree, decompression.files, RestoredName));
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
