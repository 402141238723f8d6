#include "mxq/client/checkpoint/compress/file_compressor.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/compress/exactness.h"
#include "mxq/client/checkpoint/compress/frames.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;

void SetEncoding(const std::optional<std::string>& reason_to_keep, Task& task,
                 CompressedTensor& tensor) {
  tensor.lossy = !reason_to_keep;
  task.action = tensor.lossy ? Action::kLossy : Action::kExact;
  task.reason = reason_to_keep.value_or("MXFP8");
  task.counted = tensor.lossy ? std::optional(Direction::kRowwise) : std::nullopt;
  task.measured = tensor.lossy;
}

// Blocks run over the flattened values, so that every shape shrinks alike.
absl::StatusOr<Statistics> Quantize(Client& client, std::span<const std::byte> values, Dtype dtype,
                                    std::span<std::byte> payload) {
  const int64_t count = std::ssize(values) / SizeOf(dtype);
  MXQ_ASSIGN_OR_RETURN(const Plan plan,
                       Plan::Create(QuantizeSpec{
                           .encoding = {.shape = {count}}, .dtype = dtype, .report_errors = true}));
  InputBytes inputs;
  inputs[Part::kValues] = values;
  OutputBytes outputs;
  outputs[Part::kRowwiseData] = payload.first(count);
  outputs[Part::kRowwiseScales] = payload.subspan(count);
  return client.Run(plan, inputs, outputs);
}

}  // namespace

// Gives frames their places, in order, as their sizes become known. Steps start in the order of
// their turns, so no wait is for a step that has not started.
class FileCompressor::Appender {
 public:
  int64_t NextTurn() { return turns_++; }

  int64_t Place(int64_t turn, int64_t bytes) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return placed_ == turn; });
    ++placed_;
    changed_.notify_all();
    return std::exchange(end_, end_ + bytes);
  }

 private:
  int64_t turns_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t placed_ = 0;
  int64_t end_ = 0;
};

FileCompressor::FileCompressor(const Safetensors& source, const Path& name, bool zstd,
                               Patterns& keep)
    : source_file_(source.file),
      has_negative_(source.tensors.size()),
      manifest_{.zstd = zstd, .metadata = source.metadata} {
  for (const auto& [tensor_name, tensor] : source.tensors) {
    Task task = {{.tensor = tensor, .file = name, .input_bytes = tensor.bytes}};
    task.cut = [this, index = tasks_.size()](Task&) { return Cut(index); };
    CompressedTensor entry = {tensor, tensor.bytes};
    const bool kept = keep.Match({tensor_name, task.FullName()});
    SetEncoding(kept ? "matches --keep" : ReasonToKeep(tensor), task, entry);
    sources_.push_back(tensor);
    tasks_.push_back(std::move(task));
    manifest_.tensors.push_back(std::move(entry));
  }
}

FileCompressor::~FileCompressor() = default;

Job FileCompressor::Attempt(const Path& path) {
  return {tasks_, [this, path] { return Open(path); }, [this] { return Close(); }};
}

bool FileCompressor::Reconsider() {
  bool changed = false;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const auto reason = ReasonToKeep(tasks_[i].statistics, has_negative_[i]);
    if (!reason) continue;
    SetEncoding(reason, tasks_[i], manifest_.tensors[i]);
    changed = true;
  }
  return changed;
}

// The header is written last, in the room that it would take with the longest numbers.
absl::Status FileCompressor::Open(const Path& path) {
  const StoredChunk longest = {ChecksumOf(""), FrameBound(kChunkBytes)};
  for (CompressedTensor& tensor : manifest_.tensors) {
    tensor.chunks.assign(CeilDiv(tensor.bytes, kChunkBytes), longest);
  }
  header_bytes_ = 0;
  const Metadata metadata = EncodeCompressed(manifest_);
  MXQ_RETURN_IF_ERROR(
      WithContext(CheckJsonLimits(metadata.at(kCompressedKey)), "the output's manifest"));
  MXQ_ASSIGN_OR_RETURN(const std::string header, LayOutFile(metadata));
  header_bytes_ = std::ssize(header);
  int64_t size = header_bytes_;
  for (const Task& task : tasks_) size += manifest_.zstd ? 0 : task.output_bytes;
  MXQ_ASSIGN_OR_RETURN(File file, File::Create(path, size));
  file_ = std::make_shared<const File>(std::move(file));
  appender_ = std::make_unique<Appender>();
  return absl::OkStatus();
}

absl::Status FileCompressor::Close() {
  // The checksums would vouch for a mixture of two checkpoints.
  MXQ_RETURN_IF_ERROR(source_file_->CheckUnchanged());
  const Metadata metadata = EncodeCompressed(manifest_);
  checksum_ = metadata.at(kCompressedChecksumKey);
  MXQ_ASSIGN_OR_RETURN(const std::string header, LayOutFile(metadata));
  if (std::ssize(header) != header_bytes_) {
    return absl::InternalError("the header outgrew its room");
  }
  MXQ_RETURN_IF_ERROR(file_->Write(0, std::as_bytes(std::span(header))));
  return std::exchange(file_, nullptr)->Sync();
}

// Sets the tasks' outputs from the manifest, and gives the header.
absl::StatusOr<std::string> FileCompressor::LayOutFile(const Metadata& metadata) {
  std::vector<StoredTensor*> parts;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    std::vector<StoredTensor>& outputs = tasks_[i].outputs;
    outputs.clear();
    for (const TensorHeader& part : StoredPartsOf(manifest_.tensors[i], manifest_.zstd)) {
      outputs.push_back({part});
    }
    for (StoredTensor& output : outputs) parts.push_back(&output);
  }
  MXQ_RETURN_IF_ERROR(LayOut(parts).status());
  for (Task& task : tasks_) {
    task.output_bytes = 0;
    for (const StoredTensor& output : task.outputs) task.output_bytes += output.bytes;
  }
  return EncodeHeader(parts, metadata, header_bytes_);
}

Steps FileCompressor::Cut(size_t tensor) {
  Steps steps;
  for (int64_t chunk = 0; chunk < std::ssize(manifest_.tensors[tensor].chunks); ++chunk) {
    steps.emplace_back([this, tensor, chunk, turn = appender_->NextTurn()](Worker& worker) {
      return Store(worker, tensor, chunk, turn);
    });
  }
  return steps;
}

absl::StatusOr<Statistics> FileCompressor::Store(Worker& worker, size_t tensor, int64_t chunk,
                                                 int64_t turn) {
  const ChunkLayout layout(manifest_.tensors[tensor], kChunkBytes, chunk);
  Statistics statistics;
  const auto encoded = Encode(worker, tensor, layout, statistics);
  // Even a step that has failed takes its turn, or the next would wait for good.
  const int64_t place =
      manifest_.zstd ? appender_->Place(turn, encoded.ok() ? encoded->size() : 0) : 0;
  MXQ_ASSIGN_OR_RETURN(std::span<const std::byte> bytes, encoded);
  manifest_.tensors[tensor].chunks[chunk] = {ChecksumOf(bytes), std::ssize(bytes)};
  if (manifest_.zstd) {
    MXQ_RETURN_IF_ERROR(file_->Write(header_bytes_ + place, bytes));
    return statistics;
  }
  for (size_t i = 0; i < layout.streams.size(); ++i) {
    const auto [at, count] = layout.streams[i];
    MXQ_RETURN_IF_ERROR(
        file_->Write(header_bytes_ + tasks_[tensor].outputs[i].offset + at, bytes.first(count)));
    bytes = bytes.subspan(count);
  }
  return statistics;
}

absl::StatusOr<std::span<const std::byte>> FileCompressor::Encode(Worker& worker, size_t tensor,
                                                                  const ChunkLayout& layout,
                                                                  Statistics& statistics) {
  const StoredTensor& source = sources_[tensor];
  const bool lossy = manifest_.tensors[tensor].lossy;
  const std::span values = worker.Borrow(Buffer::kValues, layout.bytes);
  MXQ_RETURN_IF_ERROR(source.Read(layout.at, values));
  if (!lossy && !manifest_.zstd) return values;

  const std::span payload = worker.Borrow(Buffer::kPayload, layout.payload_bytes());
  const int width = WidthOf(source.type);
  if (lossy) {
    const Dtype dtype = *AsDtype(source.type);
    if (!has_negative_[tensor] && HasNegative(values, dtype)) has_negative_[tensor] = true;
    MXQ_ASSIGN_OR_RETURN(statistics, Quantize(worker.client(), values, dtype, payload));
  } else {
    SplitPlanes(values, width, payload);
  }
  if (!manifest_.zstd) return payload;
  // A plane has a byte for each value, and so has MXFP8's data.
  return Pack(payload, layout.bytes / width,
              worker.Borrow(Buffer::kFrame, FrameBound(std::ssize(payload))));
}

}  // namespace mxq::checkpoint
