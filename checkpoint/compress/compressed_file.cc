#include "mxq/checkpoint/compress/compressed_file.h"

#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/frames.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;

// The chunk's payload.
absl::StatusOr<std::span<std::byte>> Load(Worker& worker, const File& file,
                                          const StoredChunk& chunk, const ChunkLayout& layout) {
  const std::span payload = worker.Borrow(Buffer::kPayload, layout.payload_bytes);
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
  if (chunk.packed) MXQ_RETURN_IF_ERROR(Unpack(stored, payload));
  return payload;
}

absl::StatusOr<std::span<std::byte>> Decode(Worker& worker, const CompressedTensor& tensor,
                                            bool packed, std::span<std::byte> payload,
                                            int64_t bytes) {
  if (tensor.codec().rounds_to == nullptr && !packed) return payload;
  const ChunkBytes chunk = {tensor.original.type, worker.Borrow(Buffer::kValues, bytes), payload};
  MXQ_RETURN_IF_ERROR(tensor.codec().decode(worker.client(), chunk).status());
  return chunk.values;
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

Outcome CompressedFile::Describe(const CompressedTensor& tensor, const Path& name) {
  const BlockFormat* const format = tensor.codec().rounds_to;
  Outcome outcome = {.tensor = tensor.original,
                     .file = name,
                     .action = format != nullptr ? Action::kLossy : Action::kExact,
                     .reason = format != nullptr ? format->name : "",
                     .output_bytes = tensor.original.bytes};
  for (const StoredChunk& chunk : tensor.chunks) outcome.input_bytes += chunk.bytes();
  return outcome;
}

Steps CompressedFile::Restore(const CompressedTensor& tensor, const Consumer& consume) const {
  Steps steps;
  for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
    steps.emplace_back([this, &tensor, consume, i](Worker& worker) -> absl::StatusOr<Statistics> {
      const StoredChunk& chunk = tensor.chunks[i];
      const ChunkLayout layout(tensor, manifest.chunk_bytes, i);
      MXQ_ASSIGN_OR_RETURN(const auto payload, Load(worker, *file, chunk, layout));
      MXQ_ASSIGN_OR_RETURN(const auto values,
                           Decode(worker, tensor, chunk.packed, payload, layout.bytes));
      return consume(worker, layout.at, values);
    });
  }
  return steps;
}

}  // namespace mxq::checkpoint
