#include "mxq/checkpoint/compress/manifest_json.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// Whole blocks of any type, and little enough for each thread to hold a few.
constexpr int64_t kChunkUnit = 128;
constexpr int64_t kMaxChunkBytes = 16 << 20;

absl::StatusOr<ChunkEncoding> EncodingNamed(const std::string& name, StoredType type) {
  absl::StatusOr<ChunkEncoding> encoding = Parse<ChunkEncoding>(name);
  if (!encoding.ok()) {
    return absl::UnimplementedError("the encoding " + Quoted(name) + " needs a newer mxq");
  }
  if (CodecOf(*encoding).suits(type)) return encoding;
  return InvalidArgument("%s has no encoding %s", NameOf(type), Quoted(name));
}

}  // namespace

absl::Status Damaged(const char* what) {
  return absl::DataLossError(absl::StrCat(what, " is damaged: it does not match its checksum"));
}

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

absl::Status DecodeChunks(const Json& json, int64_t chunk_bytes, CompressedTensor& tensor) {
  const size_t count = CeilDiv(tensor.original.bytes, chunk_bytes);
  MXQ_ASSIGN_OR_RETURN(const auto checksums, StringsMember(json, "checksums", count));
  const bool is_mixed = Member(json, "encoding").is_array();
  std::vector<std::string> names(1);
  if (is_mixed) {
    MXQ_ASSIGN_OR_RETURN(names, StringsMember(json, "encoding", count));
  } else {
    MXQ_ASSIGN_OR_RETURN(names[0], StringMember(json, "encoding"));
  }
  for (size_t i = 0; i < count; ++i) {
    MXQ_ASSIGN_OR_RETURN(const ChunkEncoding encoding,
                         EncodingNamed(names[is_mixed ? i : 0], tensor.original.type));
    tensor.chunks.push_back({.encoding = encoding, .checksum = checksums[i]});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> StringsMember(const Json& json, const char* key,
                                                       size_t count) {
  const Json& list = Member(json, key);
  if (list.is_array() && list.size() == count && std::ranges::all_of(list, &Json::is_string)) {
    return list.get<std::vector<std::string>>();
  }
  return InvalidArgument("\"%s\" must be a list of %d strings", key, count);
}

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

}  // namespace mxq::checkpoint
