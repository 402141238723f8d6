#include "mxq/checkpoint/compress/format.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// Raise this when a reader of the last version would misread a file.
constexpr int kCompressedVersion = 2;

// Whole blocks of any type, and little enough for each thread to hold a few.
constexpr int64_t kChunkUnit = 128;
constexpr int64_t kMaxChunkBytes = 16 << 20;

// After the manifest come its checksum, its length and the magic.
constexpr int64_t kMagicBytes = kCompressedMagic.size();
constexpr int64_t kChecksumBytes = 16;
constexpr int64_t kFooterBytes = kChecksumBytes + sizeof(uint64_t) + kMagicBytes;

absl::Status Damaged(const char* what) {
  return absl::DataLossError(absl::StrCat(what, " is damaged: it does not match its checksum"));
}

// What the manifests of all versions share.
absl::StatusOr<Json> ParseManifest(const std::string& text, int newest,
                                   CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(Json json, ParseObject(text));
  MXQ_RETURN_IF_ERROR(CheckVersion(json, newest));
  MXQ_ASSIGN_OR_RETURN(manifest.chunk_bytes, CountMember(json, "chunk_bytes"));
  if (manifest.chunk_bytes % kChunkUnit != 0 || manifest.chunk_bytes == 0 ||
      manifest.chunk_bytes > kMaxChunkBytes) {
    return InvalidArgument("\"chunk_bytes\" is %d; expected a multiple of %d up to %d",
                           manifest.chunk_bytes, kChunkUnit, kMaxChunkBytes);
  }
  return json;
}

// Likewise of a tensor's entry. It leaves the chunks with no runs.
absl::Status DecodeEntry(const Json& json, int64_t chunk_bytes, CompressedTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(const std::string name, StringMember(json, "encoding"));
  const absl::StatusOr<TensorEncoding> encoding = Parse<TensorEncoding>(name);
  if (!encoding.ok()) {
    return absl::UnimplementedError("the encoding " + Quoted(name) + " needs a newer mxq");
  }
  tensor.encoding = *encoding;
  if (!tensor.codec().suits(tensor.original.type)) {
    return InvalidArgument("%s has no encoding %s", NameOf(tensor.original.type), Quoted(name));
  }
  const size_t count = CeilDiv(tensor.original.bytes, chunk_bytes);
  const Json& checksums = Member(json, "checksums");
  if (!checksums.is_array() || checksums.size() != count ||
      !std::ranges::all_of(checksums, &Json::is_string)) {
    return InvalidArgument("\"checksums\" must be a list of %d strings", count);
  }
  for (const Json& checksum : checksums) tensor.chunks.push_back({.checksum = checksum});
  return absl::OkStatus();
}

// Places the tensor's chunks one after the other from `end`, which it moves past them.
absl::Status PlaceChunks(const Json& json, const char* key, int64_t& end,
                         CompressedTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, CountsMember(json, key));
  const auto too_large = [](int64_t bytes) { return bytes > 2 * kMaxChunkBytes; };
  if (sizes.size() != tensor.chunks.size() || std::ranges::any_of(sizes, too_large)) {
    return InvalidArgument("\"%s\" must be %d sizes of at most %d", key, tensor.chunks.size(),
                           2 * kMaxChunkBytes);
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    tensor.chunks[i].runs = {{std::exchange(end, end + sizes[i]), sizes[i]}};
    tensor.chunks[i].packed = true;
  }
  return absl::OkStatus();
}

absl::Status DecodeTensor(const Json& json, int64_t chunk_bytes, int64_t& end,
                          CompressedTensor& tensor) {
  MXQ_RETURN_IF_ERROR(DecodeEntry(json, chunk_bytes, tensor));
  MXQ_RETURN_IF_ERROR(PlaceChunks(json, "sizes", end, tensor));
  for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
    StoredChunk& chunk = tensor.chunks[i];
    chunk.packed = chunk.bytes() != ChunkLayout(tensor, chunk_bytes, i).payload_bytes;
  }
  return absl::OkStatus();
}

absl::StatusOr<Safetensors> ReadOriginalHeader(const File& file, const Json& json, int64_t room,
                                               CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, CountMember(json, "size"));
  MXQ_ASSIGN_OR_RETURN(const std::string checksum, StringMember(json, "checksum"));
  if (bytes > std::min(room, kHeaderLengthBytes + kMaxHeaderBytes)) {
    return InvalidArgument("it cannot have %d bytes", bytes);
  }
  MXQ_ASSIGN_OR_RETURN(manifest.header, file.ReadText(kMagicBytes, bytes));
  if (ChecksumOf(manifest.header) != checksum) return Damaged("it");
  return DecodeHeader(manifest.header);
}

// The chunks must end at `body_end`.
absl::Status DecodeManifestText(const std::string& text, const File& file, int64_t body_end,
                                CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseManifest(text, kCompressedVersion, manifest));
  const Json& header = Member(json, "header");
  MXQ_ASSIGN_OR_RETURN(
      auto original, WithContext(ReadOriginalHeader(file, header, body_end - kMagicBytes, manifest),
                                 "the original's header"));
  manifest.metadata = std::move(original.metadata);

  const Json& entries = Member(json, "tensors");
  if (!entries.is_array()) return InvalidArgument("\"tensors\" must be a list");
  int64_t end = kMagicBytes + std::ssize(manifest.header);
  for (const Json& entry : entries) {
    MXQ_ASSIGN_OR_RETURN(const std::string name, StringMember(entry, "name"));
    auto listed = original.tensors.extract(name);
    if (!listed)
      return InvalidArgument("tensor %s is repeated, or not in the header", Quoted(name));
    manifest.tensors.push_back({std::move(listed.mapped())});
    MXQ_RETURN_IF_ERROR(
        AboutTensor(DecodeTensor(entry, manifest.chunk_bytes, end, manifest.tensors.back()), name));
  }
  if (!original.tensors.empty()) {
    return InvalidArgument("tensor %s is missing", Quoted(original.tensors.begin()->first));
  }
  if (end == body_end) return absl::OkStatus();
  return InvalidArgument("its chunks end at byte %d, but it starts at byte %d", end, body_end);
}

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
  if (tensor.encoding != TensorEncoding::kMxfp8) {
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
  MXQ_RETURN_IF_ERROR(DecodeEntry(json, chunk_bytes, tensor));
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

Json EncodeTensor(const CompressedTensor& tensor) {
  Json json = {{"name", tensor.original.name},
               {"encoding", NameOf(tensor.encoding)},
               {"sizes", Json::array()},
               {"checksums", Json::array()}};
  for (const StoredChunk& chunk : tensor.chunks) {
    json["sizes"].push_back(chunk.bytes());
    json["checksums"].push_back(chunk.checksum);
  }
  return json;
}

absl::Status CheckManifestSize(uint64_t bytes) {
  if (bytes <= kMaxTextBytes) return absl::OkStatus();
  return InvalidArgument("the manifest would have %d bytes; the limit is %d", bytes, kMaxTextBytes);
}

}  // namespace

int64_t StoredChunk::bytes() const {
  int64_t total = 0;
  for (const Run& run : runs) total += run.bytes;
  return total;
}

ChunkLayout::ChunkLayout(const CompressedTensor& tensor, int64_t chunk_bytes, int64_t index)
    : at(index * chunk_bytes),
      bytes(std::min(chunk_bytes, tensor.original.bytes - at)),
      values(bytes / WidthOf(tensor.original.type)),
      payload_bytes(tensor.codec().payload_bytes(tensor.original.type, bytes)) {}

std::string EncodeLead(const CompressedManifest& manifest) {
  return std::string(kCompressedMagic) + manifest.header;
}

absl::StatusOr<std::string> EncodeTrailer(CompressedManifest& manifest) {
  Json json = {
      {"version", kCompressedVersion},
      {"chunk_bytes", manifest.chunk_bytes},
      {"header", {{"size", manifest.header.size()}, {"checksum", ChecksumOf(manifest.header)}}},
      {"tensors", Json::array()}};
  for (const CompressedTensor& tensor : manifest.tensors) {
    json["tensors"].push_back(EncodeTensor(tensor));
  }
  std::string text = Dump(json);
  const uint64_t length = text.size();
  MXQ_RETURN_IF_ERROR(CheckManifestSize(length));
  MXQ_RETURN_IF_ERROR(WithContext(CheckJsonLimits(text), "the output's manifest"));
  manifest.checksum = ChecksumOf(text);
  return text.append(manifest.checksum)
      .append(reinterpret_cast<const char*>(&length), sizeof(length))
      .append(kCompressedMagic);
}

absl::StatusOr<bool> StartsAsCompressed(const File& file) {
  MXQ_ASSIGN_OR_RETURN(const std::string start, file.ReadStart(kMagicBytes));
  return start == kCompressedMagic;
}

absl::StatusOr<CompressedManifest> ReadManifest(const File& file) {
  const int64_t footer_at = std::max(file.size() - kFooterBytes, kMagicBytes);
  MXQ_ASSIGN_OR_RETURN(const std::string footer, file.ReadText(footer_at, file.size() - footer_at));
  if (footer.size() != kFooterBytes || !footer.ends_with(kCompressedMagic)) {
    return absl::DataLossError("the file is truncated, or its end is damaged");
  }
  uint64_t length = 0;
  std::memcpy(&length, &footer[kChecksumBytes], sizeof(length));
  if (std::cmp_greater(length, footer_at - kMagicBytes)) return Damaged("the manifest");
  MXQ_RETURN_IF_ERROR(CheckManifestSize(length));
  const int64_t body_end = footer_at - static_cast<int64_t>(length);
  MXQ_ASSIGN_OR_RETURN(const std::string text, file.ReadText(body_end, footer_at - body_end));

  CompressedManifest manifest = {.checksum = footer.substr(0, kChecksumBytes)};
  if (ChecksumOf(text) != manifest.checksum) return Damaged("the manifest");
  MXQ_RETURN_IF_ERROR(
      WithContext(DecodeManifestText(text, file, body_end, manifest), "the manifest"));
  return manifest;
}

absl::StatusOr<CompressedManifest> ReadManifest(Safetensors file) {
  const std::string& text = file.metadata[kCompressedKey];
  CompressedManifest manifest = {.checksum = file.metadata[kCompressedChecksumKey]};
  if (ChecksumOf(text) != manifest.checksum) return Damaged("the manifest");
  MXQ_RETURN_IF_ERROR(
      WithContext(DecodeVersion1Text(text, file.tensors, manifest), "the manifest"));
  return manifest;
}

}  // namespace mxq::checkpoint
