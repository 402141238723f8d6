#include "mxq/client/checkpoint/compress/format.h"

#include <algorithm>
#include <utility>

#include "mxq/client/checkpoint/checksum.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Whole blocks of any type, and little enough for each thread to hold a few.
constexpr int64_t kChunkUnit = 128;
constexpr int64_t kMaxChunkBytes = 16 << 20;

Json EncodeTensor(const CompressedTensor& tensor, bool zstd) {
  Json json = {{"dtype", NameOf(tensor.original.type)},
               {"shape", tensor.original.shape},
               {"encoding", tensor.lossy ? "mxfp8" : "exact"},
               {"checksums", Json::array()}};
  if (zstd) json["frames"] = Json::array();
  for (const StoredChunk& chunk : tensor.chunks) {
    json["checksums"].push_back(chunk.checksum);
    if (zstd) json["frames"].push_back(chunk.frame_bytes);
  }
  return json;
}

absl::Status DecodeChunks(const Json& json, const CompressedManifest& manifest,
                          CompressedTensor& tensor) {
  const size_t count = CeilDiv(tensor.bytes, manifest.chunk_bytes);
  const Json& checksums = Member(json, "checksums");
  if (!checksums.is_array() || checksums.size() != count ||
      !std::ranges::all_of(checksums, &Json::is_string)) {
    return InvalidArgument("\"checksums\" must be a list of %d strings", count);
  }
  std::vector<int64_t> frames(count);
  if (manifest.zstd) {
    MXQ_ASSIGN_OR_RETURN(frames, CountsMember(json, "frames"));
  }
  const auto too_large = [](int64_t bytes) { return bytes > 2 * kMaxChunkBytes; };
  if (frames.size() != count || std::ranges::any_of(frames, too_large)) {
    return InvalidArgument("\"frames\" must be %d sizes of at most %d", count, 2 * kMaxChunkBytes);
  }
  for (size_t i = 0; i < count; ++i) tensor.chunks.push_back({checksums[i], frames[i]});
  return absl::OkStatus();
}

absl::Status DecodeTensor(const Json& json, const CompressedManifest& manifest,
                          CompressedTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(tensor.original.type, EnumMember<StoredType>(json, "dtype"));
  MXQ_ASSIGN_OR_RETURN(tensor.original.shape, CountsMember(json, "shape"));
  MXQ_ASSIGN_OR_RETURN(tensor.bytes, tensor.original.CountBytes());
  MXQ_ASSIGN_OR_RETURN(const std::string encoding, StringMember(json, "encoding"));
  tensor.lossy = encoding == "mxfp8";
  if (tensor.lossy ? !AsDtype(tensor.original.type) : encoding != "exact") {
    return InvalidArgument("%s has no encoding %s", NameOf(tensor.original.type), Quoted(encoding));
  }
  return DecodeChunks(json, manifest, tensor);
}

absl::StatusOr<CompressedManifest> DecodeManifestText(const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, kCompressedVersion));
  CompressedManifest manifest = {.zstd = Member(json, "zstd") == true};
  MXQ_ASSIGN_OR_RETURN(manifest.chunk_bytes, CountMember(json, "chunk_bytes"));
  if (manifest.chunk_bytes % kChunkUnit != 0 || manifest.chunk_bytes == 0 ||
      manifest.chunk_bytes > kMaxChunkBytes) {
    return InvalidArgument("\"chunk_bytes\" is %d; expected a multiple of %d up to %d",
                           manifest.chunk_bytes, kChunkUnit, kMaxChunkBytes);
  }
  MXQ_ASSIGN_OR_RETURN(manifest.metadata, StringsOf(Member(json, "metadata")));
  const Json& tensors = Member(json, "tensors");
  if (!tensors.is_object()) return InvalidArgument("\"tensors\" must be an object");
  for (const auto& entry : tensors.items()) {
    CompressedTensor tensor = {.original = {entry.key()}};
    MXQ_RETURN_IF_ERROR(AboutTensor(DecodeTensor(entry.value(), manifest, tensor), entry.key()));
    manifest.tensors.push_back(std::move(tensor));
  }
  return manifest;
}

}  // namespace

Metadata EncodeCompressed(const CompressedManifest& manifest) {
  Json json = {{"version", kCompressedVersion},
               {"zstd", manifest.zstd},
               {"chunk_bytes", manifest.chunk_bytes},
               {"metadata", manifest.metadata},
               {"tensors", Json::object()}};
  for (const CompressedTensor& tensor : manifest.tensors) {
    json["tensors"][tensor.original.name] = EncodeTensor(tensor, manifest.zstd);
  }
  const std::string text = Dump(json);
  return {{kCompressedKey, text}, {kCompressedChecksumKey, ChecksumOf(text)}};
}

absl::StatusOr<CompressedManifest> DecodeCompressed(const Metadata& metadata) {
  const auto text = metadata.find(kCompressedKey);
  const auto checksum = metadata.find(kCompressedChecksumKey);
  if (text == metadata.end() || checksum == metadata.end() ||
      ChecksumOf(text->second) != checksum->second) {
    return absl::DataLossError("the manifest is damaged: it does not match its checksum");
  }
  absl::StatusOr<CompressedManifest> manifest = DecodeManifestText(text->second);
  MXQ_RETURN_IF_ERROR(WithContext(manifest.status(), "the manifest"));
  return manifest;
}

// Prefixes cannot collide, as suffixes could, and no loader takes such a name for a weight's.
std::vector<TensorHeader> StoredPartsOf(const CompressedTensor& tensor, bool zstd) {
  const auto& [name, type, shape] = tensor.original;
  if (zstd) {
    int64_t bytes = 0;
    for (const StoredChunk& chunk : tensor.chunks) bytes += chunk.frame_bytes;
    return {{"zstd/" + name, StoredType::kU8, {bytes}}};
  }
  if (!tensor.lossy) return {{"exact/" + name, type, shape}};
  return {{"data/" + name, StoredType::kF8E4M3, shape},
          {"scales/" + name, StoredType::kU8, {CeilDiv(tensor.bytes / WidthOf(type), kBlockSize)}}};
}

ChunkLayout::ChunkLayout(const CompressedTensor& tensor, int64_t chunk_bytes, int64_t index)
    : at(index * chunk_bytes), bytes(std::min(chunk_bytes, tensor.bytes - at)) {
  if (!tensor.lossy) {
    streams = {{at, bytes}};
    return;
  }
  const int width = WidthOf(tensor.original.type);
  const Stream data = {at / width, bytes / width};
  streams = {data, {data.at / kBlockSize, CeilDiv(data.bytes, kBlockSize)}};
}

int64_t ChunkLayout::payload_bytes() const {
  int64_t total = 0;
  for (const Stream& stream : streams) total += stream.bytes;
  return total;
}

}  // namespace mxq::checkpoint
