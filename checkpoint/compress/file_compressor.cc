#include "mxq/checkpoint/compress/file_compressor.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/moments.h"
#include "mxq/checkpoint/compress/opaque.h"
#include "mxq/checkpoint/compress/twins.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

absl::Status AppendText(Appender& appender, const std::string& text) {
  return appender.Append(appender.NextTurn(), std::as_bytes(std::span(text))).status();
}

void SetFate(const Treatment& fate, Task& task) {
  const bool is_mxfp8 = fate.rounding == ChunkEncoding::kMxfp8;
  task.action = fate.rounding ? Action::kLossy : Action::kExact;
  task.reason = fate.rounding ? CodecOf(*fate.rounding).rounds_to : fate.reason_to_keep;
  task.counted = is_mxfp8 ? std::optional(Direction::kRowwise) : std::nullopt;
  task.measured = is_mxfp8;
  task.yardstick = std::nullopt;
  if (fate.rounding == ChunkEncoding::kE8M3) task.yardstick = Yardstick::kStep;
  if (fate.rounding == ChunkEncoding::kMxfp8Change) task.yardstick = Yardstick::kUpdate;
}

}  // namespace

FileCompressor::FileCompressor(const Safetensors& source, const Path& name, const Method& method)
    : source_(source.file),
      header_bytes_(source.data_start),
      method_(method),
      manifest_{.is_opaque = IsOpaque(source)},
      treatments_(source.tensors.size()),
      notes_(source.tensors.size()) {
  for (const auto& [tensor_name, tensor] : source.tensors) {
    Task task = {
        {.tensor = tensor, .file = name, .action = Action::kExact, .input_bytes = tensor.bytes}};
    task.cut = [this, index = tasks_.size()](Task&) { return Cut(index); };
    task.is_file = manifest_.is_opaque;
    tasks_.push_back(std::move(task));
    manifest_.tensors.push_back({tensor});
  }
}

void FileCompressor::ChooseTreatments(const WishOf& wish_of) {
  std::map<std::string, size_t> index_of;
  for (size_t i = 0; i < tasks_.size(); ++i) index_of[tasks_[i].tensor.name] = i;
  const auto find_like = [&](const TensorHeader& tensor, const std::string& name) {
    const auto found = index_of.find(name);
    if (found == index_of.end()) return std::optional<size_t>();
    const TensorHeader& other = tasks_[found->second].tensor;
    const bool is_alike = other.shape == tensor.shape && AsDtype(other.type);
    return is_alike ? std::optional(found->second) : std::nullopt;
  };
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const TensorHeader& tensor = tasks_[i].tensor;
    const Wish wish = wish_of(tasks_[i]);
    const auto moment = method_.preset != Preset::kExact ? AsMoment(wish.path) : std::nullopt;
    if (moment) {
      notes_[i].is_second_moment = moment->is_second;
      notes_[i].other_moment =
          find_like(tensor, moment->partner + tensor.name.substr(wish.path.size()));
    }
    const bool is_moment = moment && (moment->is_sure || notes_[i].other_moment);
    treatments_[i] = TreatmentOf(manifest_.tensors[i], is_moment, wish, method_.preset);
    SetFate(treatments_[i], tasks_[i]);
  }
}

FileJob FileCompressor::Attempt(const Path& path) {
  return {tasks_, [this, path] { return Open(path); }, [this] { return Close(); }};
}

void FileCompressor::KeepExact(size_t tensor, const std::string& reason) {
  treatments_[tensor] = {.reason_to_keep = reason};
  SetFate(treatments_[tensor], tasks_[tensor]);
}

bool FileCompressor::RoundsAs(const FileCompressor& other) const {
  return manifest_.is_opaque == other.manifest_.is_opaque &&
         std::ranges::equal(treatments_, other.treatments_, {}, &Treatment::rounding,
                            &Treatment::rounding);
}

absl::Status FileCompressor::Open(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(manifest_.header, source_->ReadText(0, header_bytes_));
  MXQ_RETURN_IF_ERROR(FindTwins(manifest_.tensors, treatments_));
  MXQ_ASSIGN_OR_RETURN(const int64_t least_bytes, PlanChunks());
  MXQ_ASSIGN_OR_RETURN(SharedFile file, File::Create(path, least_bytes));
  return AppendText(appender_.emplace(std::move(file), method_.most_bytes), EncodeLead(manifest_));
}

// Gives the bytes that the file is sure to take. A manifest past the limits is refused here, before
// the work.
absl::StatusOr<int64_t> FileCompressor::PlanChunks() {
  int64_t unpacked_bytes = 0;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    CompressedTensor& tensor = manifest_.tensors[i];
    const ChunkEncoding encoding = treatments_[i].rounding.value_or(
        tensor.base ? ChunkEncoding::kDifference : ChunkEncoding::kExact);
    tensor.chunks.resize(tensor.same_as ? 0 : CeilDiv(tensor.original.bytes, kChunkBytes));
    for (int64_t chunk = 0; chunk < std::ssize(tensor.chunks); ++chunk) {
      const int64_t bytes = ChunkLayout(tensor.original, kChunkBytes, chunk).PayloadBytes(encoding);
      tensor.chunks[chunk] = {encoding, {{.bytes = bytes}}, false, ChecksumOf(""), ChecksumOf("")};
      unpacked_bytes += bytes;
    }
  }
  MXQ_RETURN_IF_ERROR(EncodeTrailer(manifest_).status());
  return method_.zstd ? 0 : unpacked_bytes;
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
  CompressedTensor& entry = manifest_.tensors[tensor];
  absl::StatusOr<EncodedChunk> encoded = ReportingShortage([&] {
    return EncodeChunk(worker, {.tensor = entry,
                                .layout = {entry.original, kChunkBytes, chunk},
                                .rounding = treatments_[tensor].rounding,
                                .pair = PairOf(tensor),
                                .zstd = method_.zstd,
                                .may_be_text = manifest_.is_opaque,
                                .cost_of_base = entry.base ? CostOfBase(manifest_, entry) : 0});
  });
  const std::span bytes = encoded.ok() ? encoded->bytes : std::span<const std::byte>();
  const absl::StatusOr<int64_t> place = appender_->Append(turn, bytes);
  MXQ_RETURN_IF_ERROR(encoded.status());
  MXQ_RETURN_IF_ERROR(place.status());
  encoded->stored.runs = {{*place, std::ssize(bytes)}};
  entry.chunks[chunk] = std::move(encoded->stored);

  const std::scoped_lock lock(notes_mutex_);
  notes_[tensor].survey += encoded->survey;
  if (chunk == 0) notes_[tensor].reason_to_keep = std::move(encoded->reason_to_keep);
  return encoded->statistics;
}

MomentPair FileCompressor::PairOf(size_t tensor) const {
  const std::optional<size_t> other = notes_[tensor].other_moment;
  return {.is_second = notes_[tensor].is_second_moment,
          .partner = other ? &manifest_.tensors[*other].original : nullptr,
          .partner_is_rounded = other && treatments_[*other].rounding == ChunkEncoding::kE8M3};
}

absl::Status FileCompressor::Close() {
  stands_ = true;
  for (size_t i = 0; i < tasks_.size(); ++i) Reconsider(i);
  const absl::Cleanup close = [this] { appender_.reset(); };
  const File& file = appender_->file();
  // A stream that is never synced leaves nothing.
  if (!stands_) return file.is_stream() ? absl::OkStatus() : RemoveAlone(file.path());

  for (size_t i = 0; i < tasks_.size(); ++i) Describe(i);
  MXQ_ASSIGN_OR_RETURN(const std::string trailer, EncodeTrailer(manifest_));
  MXQ_RETURN_IF_ERROR(AppendText(*appender_, trailer));
  file_bytes_ = appender_->end();
  return file.Sync();
}

void FileCompressor::Reconsider(size_t tensor) {
  const ValueSurvey survey = std::exchange(notes_[tensor].survey, {});
  if (treatments_[tensor].rounding != ChunkEncoding::kMxfp8) return;
  const CompressedTensor& entry = manifest_.tensors[tensor];
  if (entry.same_as) {
    const Treatment& holders = treatments_[*entry.same_as];
    if (!holders.rounding) KeepExact(tensor, holders.reason_to_keep);
    return;
  }
  const auto reason = survey.ReasonToKeep(tasks_[tensor].statistics);
  if (!reason || entry.RoundedTo() == nullptr) return;
  KeepExact(tensor, *reason);
  stands_ = false;
}

void FileCompressor::Describe(size_t tensor) {
  const CompressedTensor& entry = manifest_.tensors[tensor];
  const size_t holder = entry.same_as.value_or(tensor);
  Task& task = tasks_[tensor];
  task.output_bytes = entry.stored_bytes();
  task.statistics = tasks_[holder].statistics;
  if (treatments_[tensor].rounding && manifest_.tensors[holder].RoundedTo() == nullptr) {
    SetFate({.reason_to_keep = notes_[holder].reason_to_keep}, task);
  }
}

}  // namespace mxq::checkpoint
