#include "mxq/checkpoint/compress/file_compressor.h"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/frames.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;

void SetEncoding(const std::optional<std::string>& reason_to_keep, Task& task,
                 CompressedTensor& tensor) {
  const TensorEncoding exact =
      tensor.original.type == StoredType::kBf16 ? TensorEncoding::kRotated : TensorEncoding::kExact;
  tensor.encoding = reason_to_keep ? exact : TensorEncoding::kMxfp8;
  task.action = reason_to_keep ? Action::kExact : Action::kLossy;
  task.reason = reason_to_keep ? *reason_to_keep : tensor.codec().rounds_to->name;
  task.counted = reason_to_keep ? std::nullopt : std::optional(Direction::kRowwise);
  task.measured = !reason_to_keep;
}

}  // namespace

// Gives chunks their places, in order, as their sizes become known. Steps start in the order of
// their turns, so no wait is for a step that has not started.
class FileCompressor::Appender {
 public:
  explicit Appender(int64_t start) : end_(start) {}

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
  int64_t end_;
};

FileCompressor::FileCompressor(const Safetensors& source, const Path& name, bool zstd,
                               const ExactnessRule& reason_to_keep)
    : source_(source.file),
      header_bytes_(source.data_start),
      zstd_(zstd),
      surveys_(source.tensors.size()) {
  for (const auto& [tensor_name, tensor] : source.tensors) {
    Task task = {{.tensor = tensor, .file = name, .input_bytes = tensor.bytes}};
    task.cut = [this, index = tasks_.size()](Task&) { return Cut(index); };
    CompressedTensor entry = {tensor};
    SetEncoding(reason_to_keep(task), task, entry);
    tasks_.push_back(std::move(task));
    manifest_.tensors.push_back(std::move(entry));
  }
}

FileCompressor::~FileCompressor() = default;

FileJob FileCompressor::Attempt(const Path& path) {
  return {tasks_, [this, path] { return Open(path); }, [this] { return Close(); }};
}

bool FileCompressor::Reconsider() {
  bool changed = false;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    if (tasks_[i].action != Action::kLossy) continue;
    const auto reason = std::exchange(surveys_[i], {}).ReasonToKeep(tasks_[i].statistics);
    if (!reason) continue;
    KeepExact(i, *reason);
    changed = true;
  }
  return changed;
}

void FileCompressor::KeepExact(size_t tensor, const std::string& reason) {
  SetEncoding(reason, tasks_[tensor], manifest_.tensors[tensor]);
}

absl::Status FileCompressor::Open(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(manifest_.header, source_->ReadText(0, header_bytes_));
  const std::string lead = EncodeLead(manifest_);
  int64_t unpacked_bytes = std::ssize(lead);
  for (CompressedTensor& tensor : manifest_.tensors) {
    tensor.chunks.resize(CeilDiv(tensor.original.bytes, kChunkBytes));
    for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
      const int64_t bytes = ChunkLayout(tensor, kChunkBytes, i).payload_bytes;
      tensor.chunks[i] = {.runs = {{.bytes = bytes}}, .checksum = ChecksumOf("")};
      unpacked_bytes += bytes;
    }
  }
  // No chunk will be larger, so a manifest past the limits is refused before the work.
  MXQ_RETURN_IF_ERROR(EncodeTrailer(manifest_).status());
  MXQ_ASSIGN_OR_RETURN(file_, File::Create(path, zstd_ ? 0 : unpacked_bytes));
  appender_ = std::make_unique<Appender>(lead.size());
  return file_->Write(0, std::as_bytes(std::span(lead)));
}

absl::Status FileCompressor::Close() {
  for (size_t i = 0; i < tasks_.size(); ++i) {
    tasks_[i].output_bytes = 0;
    for (const StoredChunk& chunk : manifest_.tensors[i].chunks) {
      tasks_[i].output_bytes += chunk.bytes();
    }
  }
  MXQ_ASSIGN_OR_RETURN(const std::string trailer, EncodeTrailer(manifest_));
  const int64_t end = appender_->Place(appender_->NextTurn(), std::ssize(trailer));
  MXQ_RETURN_IF_ERROR(file_->Write(end, std::as_bytes(std::span(trailer))));
  return std::exchange(file_, nullptr)->Sync();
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
  const absl::StatusOr<Encoded> encoded =
      ReportingShortage([&] { return Encode(worker, tensor, layout); });
  // Even a step that has failed takes its turn, or the next would wait for good.
  const int64_t bytes = encoded.ok() ? std::ssize(encoded->bytes) : 0;
  const int64_t place = appender_->Place(turn, bytes);
  MXQ_RETURN_IF_ERROR(encoded.status());
  manifest_.tensors[tensor].chunks[chunk] = {.runs = {{place, bytes}},
                                             .packed = bytes < layout.payload_bytes,
                                             .checksum = ChecksumOf(encoded->bytes)};
  MXQ_RETURN_IF_ERROR(file_->Write(place, encoded->bytes));
  return encoded->statistics;
}

absl::StatusOr<FileCompressor::Encoded> FileCompressor::Encode(Worker& worker, size_t tensor,
                                                               const ChunkLayout& layout) {
  const StoredTensor& original = manifest_.tensors[tensor].original;
  const std::span values = worker.Borrow(Buffer::kValues, layout.bytes);
  const std::span payload = worker.Borrow(Buffer::kPayload, layout.payload_bytes);
  MXQ_RETURN_IF_ERROR(original.Read(layout.at, values));

  Encoded encoded = {values};
  const ChunkCodec& codec = manifest_.tensors[tensor].codec();
  if (codec.rounds_to != nullptr) {
    const ValueSurvey survey(original, values);
    encoded.bytes = payload;
    const std::scoped_lock lock(surveys_mutex_);
    surveys_[tensor] += survey;
  }
  if (codec.rounds_to != nullptr || zstd_) {
    MXQ_ASSIGN_OR_RETURN(encoded.statistics,
                         codec.encode(worker.client(), {original.type, values, payload}));
  }
  if (!zstd_) return encoded;

  // A plane has a byte for each value, and so has MXFP8's data.
  const std::span room = worker.Borrow(Buffer::kFrame, FrameBound(layout.payload_bytes));
  MXQ_ASSIGN_OR_RETURN(const auto frame, Pack(payload, layout.values, room));
  if (frame.size() < payload.size()) encoded.bytes = frame;
  return encoded;
}

}  // namespace mxq::checkpoint
