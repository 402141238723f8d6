// Reads the compressed files that were safetensors files.

#include <algorithm>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/format.h"
#include "mxq/checkpoint/compress/manifest_json.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// Version 1 holds a tensor's frames in one tensor, or else each run of its payloads in its own.
absl::Status FindVersion1Chunks(const Json& json, bool zstd, int64_t chunk_bytes, TensorMap& stored,
                                CompressedTensor& tensor) {
  const auto& [name, type, shape] = static_cast<const TensorHeader&>(tensor.original);
  if (zstd) {
    int64_t bytes = 0;
    MXQ_RETURN_IF_ERROR(PlaceChunks(json, "frames", bytes, tensor));
    MXQ_ASSIGN_OR_RETURN(const auto frames,
                         Take(stored, {"zstd/" + name, StoredType::kU8, {bytes}}));
    for (StoredChunk& chunk : tensor.chunks) chunk.runs.front().at += frames.offset;
    return absl::OkStatus();
  }
  const auto add_runs = [&](const TensorHeader& header, int64_t run_bytes) {
    MXQ_ASSIGN_OR_RETURN(const StoredTensor part, Take(stored, header));
    for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
      const int64_t at = i * run_bytes;
      tensor.chunks[i].runs.push_back({part.offset + at, std::min(run_bytes, part.bytes - at)});
    }
    return absl::OkStatus();
  };
  if (Member(json, "encoding") == "exact") {
    return add_runs({"exact/" + name, type, shape}, chunk_bytes);
  }
  constexpr int64_t kBlock = BlockFormatOf(Format::kMxfp8).block.cols;
  const int64_t blocks = CeilDiv(tensor.original.bytes / WidthOf(type), kBlock);
  const int64_t chunk_values = chunk_bytes / WidthOf(type);
  MXQ_RETURN_IF_ERROR(add_runs({"data/" + name, StoredType::kF8E4M3, shape}, chunk_values));
  return add_runs({"scales/" + name, StoredType::kU8, {blocks}}, chunk_values / kBlock);
}

absl::Status DecodeVersion1Tensor(const Json& json, bool zstd, int64_t chunk_bytes,
                                  TensorMap& stored, CompressedTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(tensor.original.type, EnumMember<StoredType>(json, "dtype"));
  MXQ_ASSIGN_OR_RETURN(tensor.original.shape, CountsMember(json, "shape"));
  MXQ_ASSIGN_OR_RETURN(tensor.original.bytes, tensor.original.CountBytes());
  MXQ_RETURN_IF_ERROR(DecodeChunks(json, chunk_bytes, tensor));
  if (const Json& encoding = Member(json, "encoding"); encoding != "exact" && encoding != "mxfp8") {
    return InvalidArgument("version 1 has only the encodings \"exact\" and \"mxfp8\"");
  }
  return FindVersion1Chunks(json, zstd, chunk_bytes, stored, tensor);
}

absl::Status DecodeVersion1Text(const std::string& text, TensorMap& stored,
                                CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseManifest(text, /*newest=*/1, manifest));
  MXQ_ASSIGN_OR_RETURN(manifest.metadata, StringsOf(Member(json, "metadata")));
  const Json& entries = Member(json, "tensors");
  if (!entries.is_object()) return InvalidArgument("\"tensors\" must be an object");
  const bool zstd = Member(json, "zstd") == true;
  for (const auto& entry : entries.items()) {
    CompressedTensor& tensor = manifest.tensors.emplace_back();
    tensor.original.name = entry.key();
    MXQ_RETURN_IF_ERROR(
        AboutTensor(DecodeVersion1Tensor(entry.value(), zstd, manifest.chunk_bytes, stored, tensor),
                    entry.key()));
  }
  if (stored.empty()) return absl::OkStatus();
  return InvalidArgument("tensor %s is missing from it", Quoted(stored.begin()->first));
}

}  // namespace

absl::StatusOr<CompressedManifest> ReadManifest(Safetensors file) {
  const std::string& text = file.metadata[kCompressedKey];
  CompressedManifest manifest = {.checksum = file.metadata[kCompressedChecksumKey]};
  if (ChecksumOf(text) != manifest.checksum) return Damaged("the manifest");
  MXQ_RETURN_IF_ERROR(
      WithContext(DecodeVersion1Text(text, file.tensors, manifest), "the manifest"));
  return manifest;
}

}  // namespace mxq::checkpoint
