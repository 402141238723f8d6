#include "mxq/client/checkpoint/compress/compressed_file.h"

#include <utility>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/compress/frames.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

using Buffer = Worker::Buffer;
using Tensor = CompressedFile::Tensor;

// The chunk's payload. `frame_at` is where its frame starts, with zstd.
absl::StatusOr<std::span<std::byte>> Load(Worker& worker, const Tensor& tensor,
                                          const StoredChunk& chunk, const ChunkLayout& layout,
                                          int64_t frame_at) {
  const std::span payload = worker.Borrow(Buffer::kPayload, layout.payload_bytes());
  const std::span stored = tensor.zstd ? worker.Borrow(Buffer::kFrame, chunk.frame_bytes) : payload;
  const auto streams = tensor.zstd ? std::vector<ChunkLayout::Stream>{{frame_at, chunk.frame_bytes}}
                                   : layout.streams;
  std::span rest = stored;
  for (size_t i = 0; i < streams.size(); ++i) {
    MXQ_RETURN_IF_ERROR(tensor.parts[i].Read(streams[i].at, rest.first(streams[i].bytes)));
    rest = rest.subspan(streams[i].bytes);
  }
  if (ChecksumOf(stored) != chunk.checksum) {
    return absl::DataLossError(absl::StrFormat(
        "it is damaged: what %s holds for its bytes %d to %d does not match the checksum",
        Quoted(tensor.parts.front().file->path().native()), layout.at, layout.at + layout.bytes));
  }
  if (tensor.zstd) MXQ_RETURN_IF_ERROR(Unpack(stored, payload));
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

absl::StatusOr<std::span<std::byte>> Decode(Worker& worker, const Tensor& tensor,
                                            std::span<std::byte> payload, int64_t bytes) {
  if (!tensor.entry.lossy && !tensor.zstd) return payload;
  const StoredType type = tensor.entry.original.type;
  const std::span values = worker.Borrow(Buffer::kValues, bytes);
  if (tensor.entry.lossy) {
    MXQ_RETURN_IF_ERROR(Dequantize(worker.client(), payload, *AsDtype(type), values));
  } else {
    JoinPlanes(payload, WidthOf(type), values);
  }
  return values;
}

absl::StatusOr<CompressedFile> MatchManifest(Safetensors& file) {
  if (!IsCompressed(file)) {
    return InvalidArgument("not a compressed file: its metadata lacks \"%s\"", kCompressedKey);
  }
  MXQ_ASSIGN_OR_RETURN(CompressedManifest manifest, DecodeCompressed(file.metadata));
  CompressedFile result = {std::move(manifest.metadata), file.metadata.at(kCompressedChecksumKey)};
  for (CompressedTensor& entry : manifest.tensors) {
    Tensor tensor = {
        .entry = std::move(entry), .zstd = manifest.zstd, .chunk_bytes = manifest.chunk_bytes};
    for (const TensorHeader& expected : StoredPartsOf(tensor.entry, manifest.zstd)) {
      absl::StatusOr<StoredTensor> part = Take(file.tensors, expected);
      MXQ_RETURN_IF_ERROR(AboutTensor(part.status(), tensor.entry.original.name));
      tensor.parts.push_back(*std::move(part));
    }
    result.tensors.push_back(std::move(tensor));
  }
  if (file.tensors.empty()) return result;
  return InvalidArgument("tensor %s is not in the manifest", Quoted(file.tensors.begin()->first));
}

}  // namespace

absl::StatusOr<CompressedFile> CompressedFile::Open(Safetensors file) {
  absl::StatusOr<CompressedFile> result = MatchManifest(file);
  MXQ_RETURN_IF_ERROR(WithContext(result.status(), Quoted(file.file->path().native())));
  return result;
}

Outcome Tensor::Describe(const Path& file) const {
  Outcome outcome = {.tensor = entry.original,
                     .file = file,
                     .action = entry.lossy ? Action::kLossy : Action::kExact,
                     .reason = entry.lossy ? "MXFP8" : "",
                     .output_bytes = entry.bytes};
  for (const StoredTensor& part : parts) outcome.input_bytes += part.bytes;
  return outcome;
}

Steps Tensor::Restore(const Consumer& consume) const {
  Steps steps;
  int64_t frame_at = 0;
  for (int64_t i = 0; i < std::ssize(entry.chunks); frame_at += entry.chunks[i++].frame_bytes) {
    steps.emplace_back([this, consume, i, frame_at](Worker& worker) -> absl::StatusOr<Statistics> {
      const ChunkLayout layout(entry, chunk_bytes, i);
      MXQ_ASSIGN_OR_RETURN(const auto payload,
                           Load(worker, *this, entry.chunks[i], layout, frame_at));
      MXQ_ASSIGN_OR_RETURN(const auto values, Decode(worker, *this, payload, layout.bytes));
      return consume(worker, layout.at, values);
    });
  }
  return steps;
}

}  // namespace mxq::checkpoint
