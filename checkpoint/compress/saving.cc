#include "mxq/checkpoint/compress/saving.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/file_compressor.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/tasks/report.h"

namespace mxq::checkpoint {
namespace {

using LiveTensors = std::map<std::string, const LiveTensor*>;

// Bytes in memory, for code that reads files.
class LiveFile final : public File {
 public:
  explicit LiveFile(TensorReader read) : File({}, {}), read_(std::move(read)) {}

  absl::Status Read(int64_t offset, std::span<std::byte> into) const override {
    return read_(offset, into);
  }
  absl::Status Write(int64_t /*offset*/, std::span<const std::byte> /*bytes*/) const override {
    return absl::FailedPreconditionError("a tensor that is being saved is read-only");
  }
  absl::Status Sync() const override { return absl::OkStatus(); }

 private:
  const TensorReader read_;
};

// The file that `mxq decompress` will give, though each of its tensors is read from elsewhere.
absl::StatusOr<Safetensors> AsSafetensors(const State& state) {
  Safetensors file = {.metadata = state.metadata};
  MarkForPyTorch(file.metadata);
  std::vector<StoredTensor*> tensors;
  for (const LiveTensor& live : state.tensors) {
    StoredTensor& tensor = file.tensors[live.header.name];
    tensor = {live.header, std::make_shared<LiveFile>(live.read)};
    tensors.push_back(&tensor);
  }
  MXQ_RETURN_IF_ERROR(LayOut(tensors).status());
  MXQ_ASSIGN_OR_RETURN(std::string header, EncodeHeader(tensors, file.metadata));
  // A file that no reader takes must not be written.
  MXQ_RETURN_IF_ERROR(WithContext(DecodeHeader(header).status(), "the output's header"));
  for (StoredTensor* tensor : tensors) tensor->offset = 0;
  file.data_start = std::ssize(header);
  file.file = std::make_shared<LiveFile>([header = std::move(header)](int64_t at, auto into) {
    std::ranges::copy(std::as_bytes(std::span(header)).subspan(at, into.size()), into.begin());
    return absl::OkStatus();
  });
  return file;
}

// A rounded copy would overwrite the exact one when both are loaded into one parameter.
void KeepTiesAlike(const LiveTensors& live, FileCompressor& compressor) {
  const std::span<const Task> tasks = compressor.tasks();
  std::map<int64_t, std::string> exact;
  for (const Task& task : tasks) {
    if (task.action == Action::kExact)
      exact.emplace(live.at(task.tensor.name)->tie, task.tensor.name);
  }
  for (size_t i = 0; i < tasks.size(); ++i) {
    const auto twin = exact.find(live.at(tasks[i].tensor.name)->tie);
    if (tasks[i].action == Action::kExact || twin == exact.end()) continue;
    compressor.KeepExact(i, "tied to " + Quoted(twin->second));
  }
}

}  // namespace

absl::Status CheckCanSave(const Output& output) {
  MXQ_RETURN_IF_ERROR(EntryAt(FolderOf(output.path) / "").status());
  return FindReplacedFile(output, /*inputs=*/{}).status();
}

absl::StatusOr<std::string> Save(const State& state, bool zstd, const Output& output,
                                 Client& client, Progress& progress) {
  LiveTensors live;
  for (const LiveTensor& tensor : state.tensors) live[tensor.header.name] = &tensor;
  MXQ_ASSIGN_OR_RETURN(const Safetensors source, AsSafetensors(state));
  FileCompressor compressor(source, /*name=*/"", zstd, [&](const Outcome& each) {
    const LiveTensor& tensor = *live.at(each.tensor.name);
    if (tensor.reason_to_keep) return tensor.reason_to_keep;
    return ReasonToKeep({tensor.path, tensor.header.type, tensor.header.shape});
  });

  const Producer write = [&](const Path& staged) {
    for (bool stands = false; !stands; stands = !compressor.Reconsider()) {
      KeepTiesAlike(live, compressor);
      MXQ_RETURN_IF_ERROR(RemoveAlone(staged));
      MXQ_RETURN_IF_ERROR(RunJobs(std::array{compressor.Attempt(staged)}, client, progress));
    }
    MXQ_ASSIGN_OR_RETURN(const EntryType replaced, TypeOf(output.path));
    return replaced == EntryType::kFile ? CopyPermissions(output.path, staged) : absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(PublishFile(output, /*inputs=*/{}, write));
  Report report;
  report.Add(compressor.tasks());
  return ReportJson(report);
}

}  // namespace mxq::checkpoint
