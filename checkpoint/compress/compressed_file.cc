#include "mxq/checkpoint/compress/compressed_file.h"

#include <utility>

#include "mxq/checkpoint/store/checksum.h"
#include "mxq/checkpoint/compress/frames.h"
#include "mxq/base/status.h"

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

absl::Status Dequantize(Client& client, std::span<const std::byte> payload, Dtype dtype,
                        std::span<std::byte> values) {
  const int64_t count = std::ssize(values) / SizeOf(dtype);
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(DequantizeSpec{{.shape = {count}}, dtype}));
  InputBytes inputs;
  inputs[Part::kRowwiseData] = payload.first(count);
  inputs[Part::kRowwiseScales] = payload.subspan(count);
  OutputBytes outputs;
  outputs[Part::kValues] = values;
  return client.Run(plan, inputs, outputs).status();
}

absl::StatusOr<std::span<std::byte>> Decode(Worker& worker, const CompressedTensor& tensor,
                                            bool packed, std::span<std::byte> payload,
                                            int64_t bytes) {
  if (!tensor.lossy() && !packed) return payload;
  const StoredType type = tensor.original.type;
  const std::span values = worker.Borrow(Buffer::kValues, bytes);
  switch (tensor.encoding) {
    case TensorEncoding::kExact:
      JoinPlanes(payload, WidthOf(type), values);
      break;
    case TensorEncoding::kRotated:
      JoinRotated(payload, values);
      break;
    case TensorEncoding::kMxfp8:
      MXQ_RETURN_IF_ERROR(Dequantize(worker.client(), payload, *AsDtype(type), values));
  }
  return values;
}

absl::StatusOr<CompressedFile> WithManifest(std::shared_ptr<const File> file,
                                            absl::StatusOr<CompressedManifest> manifest) {
  MXQ_RETURN_IF_ERROR(WithContext(manifest.status(), Quoted(file->path().native())));
  return CompressedFile{std::move(file), *std::move(manifest)};
}

}  // namespace

absl::StatusOr<std::variant<Safetensors, CompressedFile>> OpenTensorFile(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(File opened, File::Open(path));
  const auto file = std::make_shared<const File>(std::move(opened));
  MXQ_ASSIGN_OR_RETURN(const bool is_compressed, StartsAsCompressed(*file));
  if (is_compressed) return WithManifest(file, ReadManifest(*file));
  MXQ_ASSIGN_OR_RETURN(Safetensors contents, OpenSafetensors(file));
  if (!IsCompressed(contents)) return contents;
  return WithManifest(file, ReadManifest(std::move(contents)));
}

Outcome CompressedFile::Describe(const CompressedTensor& tensor, const Path& name) {
  Outcome outcome = {.tensor = tensor.original,
                     .file = name,
                     .action = tensor.lossy() ? Action::kLossy : Action::kExact,
                     .reason = tensor.lossy() ? "MXFP8" : "",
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
