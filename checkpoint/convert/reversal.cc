#include "mxq/checkpoint/convert/reversal.h"

#include <set>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/checkpoint/model/plain_tensors.h"
#include "mxq/checkpoint/store/listing.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/tasks/checksum_task.h"
#include "mxq/checkpoint/tasks/transfer.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<Task> PlanDecoding(const ModelTensor& tensor, Dtype dtype) {
  const StoredTensor& stored = tensor.stored;
  if (!tensor.quantized) return CopyTask(stored, "not quantized");
  const View values = tensor.Values(dtype);
  Task task;
  if (tensor.quantized->format == Format::kMxfp8 && WidthOf(tensor.quantized->scales.type) == 1) {
    MXQ_ASSIGN_OR_RETURN(const Plan plan,
                         Plan::Create(DequantizeSpec{{.shape = stored.shape}, dtype}));
    task = PlanTask(stored, plan,
                    {{Part::kRowwiseData, ViewOf(stored)},
                     {Part::kRowwiseScales, ViewOf(tensor.quantized->scales)}},
                    {{Part::kValues, {values}}});
  } else {
    task = CopyTask(stored, values, {values});
  }
  task.action = Action::kDequantized;
  return task;
}

Task PlanJoining(const ExpertJoin& join, const ModelTensors& tensors) {
  Task task = CopyTask({join.fused}, join.fused, {join.fused});
  task.action = tensors.at(join.parts.front()).quantized ? Action::kDequantized : Action::kCopied;
  task.reason = "experts, fused again";
  task.input_bytes = 0;
  for (const std::string& part : join.parts) task.input_bytes += tensors.at(part).stored.bytes;
  return task;
}

absl::Status AddShards(const ModelFolder& model, const ModelTensors& tensors, Dtype dtype,
                       Reversal& reversal) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<ExpertJoin> joins, FindJoins(model, tensors, dtype));
  std::map<std::string, const ExpertJoin*> join_of;
  for (const ExpertJoin& join : joins) {
    for (const std::string& part : join.parts) join_of[part] = &join;
  }
  const auto by_stored_name = ByStoredName(tensors);
  for (const auto& [path, shard] : model.shards) {
    FilePlan plan = {.metadata = shard.metadata};
    for (const auto& [stored_name, stored] : shard.tensors) {
      const auto tensor = by_stored_name.find(stored_name);
      if (tensor == by_stored_name.end()) continue;
      const std::string& name = tensor->second->stored.name;
      if (const auto join = join_of.find(name); join != join_of.end()) {
        if (name == join->second->parts.front())
          plan.tasks.push_back(PlanJoining(*join->second, tensors));
      } else {
        MXQ_ASSIGN_OR_RETURN(plan.tasks.emplace_back(),
                             AboutTensor(PlanDecoding(*tensor->second, dtype), name));
      }
    }
    if (!plan.tasks.empty()) reversal.shards[path] = std::move(plan);
  }
  return absl::OkStatus();
}

absl::Status Write(Reversal& reversal, const Path& staged, Client& client, Progress& progress) {
  MXQ_RETURN_IF_ERROR(RunTasks(reversal.checks, client, progress));
  std::vector<Task> copies;
  std::set<Path> files;
  for (const Path& name : reversal.side_files.copied) {
    MXQ_ASSIGN_OR_RETURN(const Path copy, PrepareEntry(staged, name));
    MXQ_ASSIGN_OR_RETURN(copies.emplace_back(),
                         ChecksumTask(reversal.source / name, Covering::kPieces, copy));
    files.insert(name);
  }
  std::vector<FileJob> jobs = {{copies}};
  for (auto& [name, plan] : reversal.shards) {
    MXQ_ASSIGN_OR_RETURN(const Path path, PrepareEntry(staged, name));
    jobs.push_back(WritingJob(plan, path));
    files.insert(name);
  }
  MXQ_RETURN_IF_ERROR(RunJobs(jobs, client, progress));
  for (const auto& [name, text] : reversal.documents) {
    MXQ_RETURN_IF_ERROR(WriteTextFile(staged / name, text));
  }
  for (const Path& name : files) {
    MXQ_RETURN_IF_ERROR(KeepPrivate(reversal.source / name, staged / name));
  }
  MXQ_RETURN_IF_ERROR(KeepPrivate(reversal.source, staged));
  return SyncFolder(staged);
}

}  // namespace

absl::StatusOr<Reversal> PlanReversal(const Path& source, const Path& destination,
                                      const DequantizeOptions& options) {
  const Dtype dtype = options.dtype.value_or(Dtype::kBf16);
  if (dtype == Dtype::kF16 || options.direction == Direction::kColwise) {
    return InvalidArgument("a model is rowwise, and comes back as bf16 or f32");
  }
  MXQ_ASSIGN_OR_RETURN(const ModelFolder model, OpenModelFolder(source));
  if (!model.config.dialect) {
    return InvalidArgument("%s is a model in none of mxq's formats", Quoted(source.native()));
  }
  MXQ_ASSIGN_OR_RETURN(const ModelTensors tensors, GatherTensors(model));
  MXQ_RETURN_IF_ERROR(CheckAllRead(tensors, model.config));
  Reversal reversal = {.source = source, .inputs = model.inputs};
  MXQ_RETURN_IF_ERROR(AddShards(model, tensors, dtype, reversal));
  MXQ_ASSIGN_OR_RETURN(reversal.side_files, ChooseSideFiles(model, destination));
  for (const Path& name : reversal.side_files.copied) {
    MXQ_RETURN_IF_ERROR(reversal.inputs.Add(source / name));
  }
  MXQ_ASSIGN_OR_RETURN(const Listing listing, ReadConvertedListing(source));
  for (const auto& [name, listed] : listing) {
    if (!model.shards.contains(name)) continue;
    MXQ_ASSIGN_OR_RETURN(reversal.checks.emplace_back(),
                         VerifyingTask(source / name, listed, kConvertedListingName));
  }
  if (model.indexed) {
    MXQ_ASSIGN_OR_RETURN(reversal.documents[kIndexName], IndexOf(reversal.shards));
  }
  reversal.documents[kConfigName] =
      WithDtype(WithoutQuantizationConfig(model.config.text), dtype, /*add=*/true);
  return reversal;
}

absl::StatusOr<Report> RunReversal(Reversal& reversal, const Output& output, Client& client,
                                   Progress& progress) {
  std::string mark;
  const Producer write = [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(Write(reversal, staged, client, progress));
    MXQ_ASSIGN_OR_RETURN(mark, MarkFor(staged));
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(PublishFolder(output, reversal.inputs, kConfigName, write));
  StorageOf(output.path).SetMark(output.path, mark);
  Report report = {.files = {{FileFate::kCopied, reversal.side_files.copied},
                             {FileFate::kOmitted, reversal.side_files.omitted}}};
  for (const auto& [name, plan] : reversal.shards) report.Add(plan.tasks);
  return report;
}

}  // namespace mxq::checkpoint
