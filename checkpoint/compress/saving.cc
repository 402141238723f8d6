#include "mxq/checkpoint/compress/saving.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/folder.h"
#include "mxq/checkpoint/store/permissions.h"
#include "mxq/checkpoint/store/staged_output.h"
#include "mxq/checkpoint/store/urls.h"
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

// An upload appears whole by itself, and has no folder and no permissions.
absl::Status Publish(const Output& output, const Inputs& inputs, const Producer& write) {
  if (UrlStorageOf(output.path) != nullptr) {
    MXQ_RETURN_IF_ERROR(FindReplacedFile(output, inputs).status());
    return write(output.path);
  }
  return PublishFile(output, inputs, [&](const Path& staged) {
    MXQ_RETURN_IF_ERROR(write(staged));
    MXQ_ASSIGN_OR_RETURN(const EntryType replaced, TypeOf(output.path));
    return replaced == EntryType::kFile ? CopyPermissions(output.path, staged) : absl::OkStatus();
  });
}

}  // namespace

absl::Status CheckCanSave(const Output& output) {
  if (UrlStorageOf(output.path) == nullptr) {
    MXQ_RETURN_IF_ERROR(EntryAt(FolderOf(output.path) / "").status());
  }
  return FindReplacedFile(output, /*inputs=*/{}).status();
}

absl::StatusOr<Saved> Save(const State& state, const Method& method, const Output& output,
                           Client& client, Progress& progress) {
  LiveTensors live;
  for (const LiveTensor& tensor : state.tensors) live[tensor.header.name] = &tensor;
  MXQ_ASSIGN_OR_RETURN(const Safetensors source, AsSafetensors(state));
  FileCompressor compressor(source, /*name=*/"", method);
  Report report;
  Inputs inputs;
  if (method.base) {
    BaseChooser chooser(*method.base);
    const Path name = WithoutCompressedExtension(output.path.filename());
    MXQ_RETURN_IF_ERROR(compressor.ChooseBases(chooser, name, output.path));
    chooser.Tell(report);
    inputs = chooser.inputs();
  }
  compressor.ChooseTreatments([&](const Outcome& each) { return live.at(each.tensor.name)->wish; });

  MXQ_RETURN_IF_ERROR(Publish(output, inputs, [&](const Path& path) {
    while (!compressor.stands()) {
      KeepTiesAlike(live, compressor);
      MXQ_RETURN_IF_ERROR(RunJobs(std::array{compressor.Attempt(path)}, client, progress));
    }
    return absl::OkStatus();
  }));
  report.Add(compressor.tasks());
  return Saved{ReportJson(report), compressor.manifest().checksum, compressor.file_bytes(),
               compressor.manifest().TakesBase()};
}

absl::Status SaveListing(const Listing& listing, const Path& folder) {
  return Publish({.path = folder / kCompressedListingName, .force = true}, /*inputs=*/{},
                 [&](const Path& path) { return WriteTextFile(path, EncodeListing(listing)); });
}

}  // namespace mxq::checkpoint
