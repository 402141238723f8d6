#include "mxq/checkpoint/compress/compressed_file.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/frames.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;

absl::Status LoadPayload(Worker& worker, const File& file, const StoredChunk& chunk,
                         const ChunkLayout& layout, std::span<std::byte> payload) {
  const std::span stored = chunk.packed ? worker.Borrow(Buffer::kFrame, chunk.bytes()) : payload;
  std::span rest = stored;
  for (const StoredChunk::Run& run : chunk.runs) {
    MXQ_RETURN_IF_ERROR(file.Read(run.at, rest.first(run.bytes)));
    rest = rest.subspan(run.bytes);
  }
  if (ChecksumOf(stored) != chunk.checksum) {
    return absl::DataLossError(absl::StrFormat(
        "it is damaged: what %s holds for its bytes %d to %d does not match the checksum",
        Quoted(file.path().native()), layout.at, layout.at + layout.bytes));
  }
  return chunk.packed ? Unpack(stored, payload) : absl::OkStatus();
}

absl::Status LoadBase(Worker& worker, const File& file, const BaseTensor& base,
                      const StoredChunk& chunk, int64_t at, std::span<std::byte> values) {
  MXQ_RETURN_IF_ERROR(base.read(worker, at, values));
  if (ChecksumOf(values) == chunk.base_checksum) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("%s is the wrong base for %s: it has other values than those recorded",
                      Quoted(base.path.native()), Quoted(file.path().native())));
}

// A base is restored into `values` before any buffer is borrowed, so a chain needs no more memory.
absl::Status RestoreChunk(Worker& worker, const CompressedFile& from,
                          const CompressedTensor& tensor, int64_t index,
                          std::span<std::byte> values) {
  const StoredChunk& chunk = tensor.chunks[index];
  const ChunkLayout layout(tensor.original, from.manifest.chunk_bytes, index);
  if (chunk.codec().is_reordering() && !chunk.packed) {
    return LoadPayload(worker, *from.file, chunk, layout, values);
  }
  if (chunk.codec().takes_base) {
    MXQ_RETURN_IF_ERROR(
        LoadBase(worker, *from.file, tensor.base.value(), chunk, layout.at, values));
  }
  const std::span payload = worker.Borrow(Buffer::kPayload, layout.PayloadBytes(chunk.encoding));
  MXQ_RETURN_IF_ERROR(LoadPayload(worker, *from.file, chunk, layout, payload));
  return chunk.codec().decode(worker, {layout.type, values, payload}).status();
}

// The part of a chunk that is in a range.
struct Share {
  std::span<std::byte> Of(std::span<std::byte> values) const {
    return values.subspan(start - chunk.at, bytes);
  }

  int64_t index;
  ChunkLayout chunk;
  int64_t start;
  int64_t bytes;
};

std::vector<Share> SharesOf(const StoredTensor& tensor, int64_t chunk_bytes, ByteRange range) {
  std::vector<Share> shares;
  const int64_t stop = std::min(range.stop, tensor.bytes);
  for (int64_t at = range.start; at < stop; at += shares.back().bytes) {
    const ChunkLayout chunk(tensor, chunk_bytes, at / chunk_bytes);
    shares.push_back({at / chunk_bytes, chunk, at, std::min(stop, chunk.at + chunk.bytes) - at});
  }
  return shares;
}

absl::StatusOr<CompressedFile> WithManifest(SharedFile file,
                                            absl::StatusOr<CompressedManifest> manifest) {
  MXQ_RETURN_IF_ERROR(WithContext(manifest.status(), Quoted(file->path().native())));
  return CompressedFile{std::move(file), *std::move(manifest)};
}

}  // namespace

absl::StatusOr<std::variant<Safetensors, CompressedFile>> OpenTensorFile(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(const SharedFile file, File::Open(path));
  MXQ_ASSIGN_OR_RETURN(const bool is_compressed, StartsAsCompressed(*file));
  if (is_compressed) return WithManifest(file, ReadManifest(*file));
  MXQ_ASSIGN_OR_RETURN(Safetensors contents, OpenSafetensors(file));
  if (!IsCompressed(contents)) return contents;
  return WithManifest(file, ReadManifest(std::move(contents)));
}

Task CompressedFile::Describe(const CompressedTensor& tensor, const Path& name) const {
  const char* const rounded_to = manifest.HolderOf(tensor).RoundedTo();
  Task task = {{.tensor = tensor.original,
                .file = name,
                .action = rounded_to != nullptr ? Action::kLossy : Action::kExact,
                .reason = rounded_to != nullptr ? rounded_to : "",
                .input_bytes = tensor.stored_bytes(),
                .output_bytes = tensor.original.bytes}};
  task.is_file = manifest.is_opaque;
  return task;
}

Steps CompressedFile::Restore(const CompressedTensor& tensor, const Consumer& consume,
                              ByteRange range) const {
  const CompressedTensor& holder = manifest.HolderOf(tensor);
  Steps steps;
  for (const Share& share : SharesOf(holder.original, manifest.chunk_bytes, range)) {
    steps.emplace_back([=, this, &holder](Worker& worker) -> absl::StatusOr<Statistics> {
      const std::span values = worker.Borrow(Buffer::kValues, share.chunk.bytes);
      MXQ_RETURN_IF_ERROR(RestoreChunk(worker, *this, holder, share.index, values));
      return consume(worker, share.start, share.Of(values));
    });
  }
  return steps;
}

absl::Status CompressedFile::Read(Worker& worker, const CompressedTensor& tensor, int64_t at,
                                  std::span<std::byte> into) const {
  const CompressedTensor& holder = manifest.HolderOf(tensor);
  const ByteRange range = {at, at + std::ssize(into)};
  for (const Share& share : SharesOf(holder.original, manifest.chunk_bytes, range)) {
    const std::span target = into.subspan(share.start - at, share.bytes);
    if (share.bytes == share.chunk.bytes) {
      MXQ_RETURN_IF_ERROR(RestoreChunk(worker, *this, holder, share.index, target));
      continue;
    }
    std::vector<std::byte> whole(share.chunk.bytes);
    MXQ_RETURN_IF_ERROR(RestoreChunk(worker, *this, holder, share.index, whole));
    std::ranges::copy(share.Of(whole), target.begin());
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
