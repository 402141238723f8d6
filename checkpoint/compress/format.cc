#include "mxq/checkpoint/compress/format.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/compress/manifest_json.h"
#include "mxq/checkpoint/compress/opaque.h"
#include "mxq/checkpoint/store/checksum.h"

namespace mxq::checkpoint {
namespace {

// Raise this when a reader of the last version would misread a file.
constexpr int kCompressedVersion = 3;

// After the manifest come its checksum, its length and the magic.
constexpr int64_t kMagicBytes = kCompressedMagic.size();
constexpr int64_t kChecksumBytes = 16;
constexpr int64_t kFooterBytes = kChecksumBytes + sizeof(uint64_t) + kMagicBytes;

absl::Status DecodeBase(const Json& json, CompressedTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(const auto checksums,
                       StringsMember(json, "base_checksums", tensor.chunks.size()));
  for (size_t i = 0; i < checksums.size(); ++i) tensor.chunks[i].base_checksum = checksums[i];
  if (!json.contains("base_file")) return absl::OkStatus();
  MXQ_ASSIGN_OR_RETURN(tensor.base_file, StringMember(json, "base_file"));
  if (StaysInside(tensor.base_file)) return absl::OkStatus();
  return InvalidArgument("%s is not a file inside the base", Quoted(tensor.base_file.native()));
}

absl::Status DecodeTensor(const Json& json, int64_t chunk_bytes, int64_t& end,
                          CompressedTensor& tensor) {
  MXQ_RETURN_IF_ERROR(DecodeChunks(json, chunk_bytes, tensor));
  MXQ_RETURN_IF_ERROR(PlaceChunks(json, "sizes", end, tensor));
  for (int64_t i = 0; i < std::ssize(tensor.chunks); ++i) {
    StoredChunk& chunk = tensor.chunks[i];
    const ChunkLayout layout(tensor.original, chunk_bytes, i);
    chunk.packed = chunk.bytes() != layout.PayloadBytes(chunk.encoding);
  }
  return tensor.TakesBase() ? DecodeBase(json, tensor) : absl::OkStatus();
}

// `holders` are the earlier tensors that have chunks of their own.
absl::Status DecodeTwin(const Json& json, const std::map<std::string, size_t>& holders,
                        CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const std::string name, StringMember(json, "same_as"));
  const auto holder = holders.find(name);
  if (holder == holders.end()) return InvalidArgument("no earlier tensor holds %s", Quoted(name));
  CompressedTensor& twin = manifest.tensors.back();
  twin.same_as = holder->second;
  const StoredTensor& held = manifest.HolderOf(twin).original;
  if (held.type == twin.original.type && held.bytes == twin.original.bytes) return absl::OkStatus();
  return InvalidArgument("it cannot be the same as %s", held.TypeAndShape());
}

absl::StatusOr<Safetensors> ReadOriginalHeader(const File& file, const Json& json, int64_t room,
                                               CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, CountMember(json, "size"));
  MXQ_ASSIGN_OR_RETURN(const std::string checksum, StringMember(json, "checksum"));
  if (bytes > std::min(room, kHeaderLengthBytes + kMaxHeaderBytes)) {
    return InvalidArgument("it cannot have %d bytes", bytes);
  }
  MXQ_ASSIGN_OR_RETURN(manifest.header, file.ReadText(kMagicBytes, bytes));
  if (ChecksumOf(*manifest.header) != checksum) return Damaged("it");
  return DecodeHeader(*manifest.header);
}

absl::StatusOr<Safetensors> DescribeOriginal(const File& file, const Json& json, int64_t room,
                                             CompressedManifest& manifest) {
  manifest.is_opaque = json.contains("opaque_bytes");
  if (!manifest.is_opaque) {
    return WithContext(ReadOriginalHeader(file, Member(json, "header"), room, manifest),
                       "the original's header");
  }
  MXQ_ASSIGN_OR_RETURN(const int64_t bytes, CountMember(json, "opaque_bytes"));
  manifest.header = "";
  return AsOpaque(/*file=*/nullptr, bytes);
}

// Gives where their chunks end.
absl::StatusOr<int64_t> DecodeTensors(const Json& entries, TensorMap unlisted,
                                      CompressedManifest& manifest) {
  if (!entries.is_array()) return InvalidArgument("\"tensors\" must be a list");
  int64_t end = kMagicBytes + std::ssize(*manifest.header);
  std::map<std::string, size_t> holders;
  for (const Json& entry : entries) {
    MXQ_ASSIGN_OR_RETURN(const std::string name, StringMember(entry, "name"));
    auto listed = unlisted.extract(name);
    if (!listed)
      return InvalidArgument("tensor %s is repeated, or not in the header", Quoted(name));
    CompressedTensor& tensor = manifest.tensors.emplace_back();
    tensor.original = std::move(listed.mapped());
    if (entry.contains("same_as")) {
      MXQ_RETURN_IF_ERROR(AboutTensor(DecodeTwin(entry, holders, manifest), name));
    } else {
      MXQ_RETURN_IF_ERROR(
          AboutTensor(DecodeTensor(entry, manifest.chunk_bytes, end, tensor), name));
      holders[name] = manifest.tensors.size() - 1;
    }
  }
  if (unlisted.empty()) return end;
  return InvalidArgument("tensor %s is missing", Quoted(unlisted.begin()->first));
}

absl::StatusOr<Path> DecodeRoute(const Json& json) {
  MXQ_ASSIGN_OR_RETURN(std::string route, StringMember(json, "base"));
  if (!route.empty() && route.size() < PATH_MAX && Path(route).is_relative() &&
      route.find('\0') == std::string::npos) {
    return route;
  }
  return InvalidArgument("\"base\" must be a relative path");
}

// The chunks must end at `body_end`.
absl::Status DecodeManifestText(const std::string& text, const File& file, int64_t body_end,
                                CompressedManifest& manifest) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseManifest(text, kCompressedVersion, manifest));
  MXQ_ASSIGN_OR_RETURN(Safetensors original,
                       DescribeOriginal(file, json, body_end - kMagicBytes, manifest));
  manifest.metadata = std::move(original.metadata);
  MXQ_ASSIGN_OR_RETURN(const int64_t end, DecodeTensors(Member(json, "tensors"),
                                                        std::move(original.tensors), manifest));
  if (end != body_end) {
    return InvalidArgument("its chunks end at byte %d, but it starts at byte %d", end, body_end);
  }
  MXQ_ASSIGN_OR_RETURN(manifest.base_route, manifest.TakesBase() ? DecodeRoute(json) : Path());
  return absl::OkStatus();
}

// One name, unless the chunks differ.
Json EncodeEncodings(const std::vector<StoredChunk>& chunks) {
  Json names = Json::array();
  for (const StoredChunk& chunk : chunks) names.push_back(NameOf(chunk.encoding));
  if (std::ranges::adjacent_find(names, std::not_equal_to()) != names.end()) return names;
  return names.empty() ? Json(NameOf(ChunkEncoding::kExact)) : names.front();
}

Json EncodeTensor(const CompressedManifest& manifest, const CompressedTensor& tensor) {
  Json json = {{"name", tensor.original.name}};
  if (tensor.same_as) {
    json["same_as"] = manifest.HolderOf(tensor).original.name;
    return json;
  }
  json["encoding"] = EncodeEncodings(tensor.chunks);
  json["sizes"] = json["checksums"] = Json::array();
  const bool takes_base = tensor.TakesBase();
  for (const StoredChunk& chunk : tensor.chunks) {
    json["sizes"].push_back(chunk.bytes());
    json["checksums"].push_back(chunk.checksum);
    if (takes_base) json["base_checksums"].push_back(chunk.base_checksum);
  }
  if (takes_base && !tensor.base_file.empty()) json["base_file"] = tensor.base_file.native();
  return json;
}

Json EncodeManifest(const CompressedManifest& manifest) {
  Json json = {{"version", kCompressedVersion},
               {"chunk_bytes", manifest.chunk_bytes},
               {"tensors", Json::array()}};
  int64_t original_bytes = 0;
  for (const CompressedTensor& tensor : manifest.tensors) {
    json["tensors"].push_back(EncodeTensor(manifest, tensor));
    original_bytes += tensor.original.bytes;
  }
  if (manifest.is_opaque) {
    json["opaque_bytes"] = original_bytes;
  } else {
    json["header"] = {{"size", manifest.header->size()},
                      {"checksum", ChecksumOf(*manifest.header)}};
  }
  if (manifest.TakesBase()) json["base"] = manifest.base_route.native();
  return json;
}

absl::Status CheckManifestSize(uint64_t bytes) {
  if (bytes <= kMaxTextBytes) return absl::OkStatus();
  return InvalidArgument("the manifest would have %d bytes; the limit is %d", bytes, kMaxTextBytes);
}

}  // namespace

std::string EncodeLead(const CompressedManifest& manifest) {
  return std::string(kCompressedMagic) + *manifest.header;
}

absl::StatusOr<std::string> EncodeTrailer(CompressedManifest& manifest) {
  std::string text = Dump(EncodeManifest(manifest));
  const uint64_t length = text.size();
  MXQ_RETURN_IF_ERROR(CheckManifestSize(length));
  MXQ_RETURN_IF_ERROR(WithContext(CheckJsonLimits(text), "the output's manifest"));
  manifest.checksum = ChecksumOf(text);
  return text.append(manifest.checksum)
      .append(reinterpret_cast<const char*>(&length), sizeof(length))
      .append(kCompressedMagic);
}

int64_t CostOfBase(const CompressedManifest& manifest, const CompressedTensor& tensor) {
  constexpr int64_t kKeys = 64;
  constexpr int64_t kForEachChunk = 24;  // Its place in the lists of encodings and of checksums.
  const std::string paths = Dump({manifest.base_route.native(), tensor.base_file.native()});
  return kKeys + kChecksumBytes + std::ssize(paths) + kForEachChunk * std::ssize(tensor.chunks);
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

}  // namespace mxq::checkpoint
