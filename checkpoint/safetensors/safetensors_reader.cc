#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/checkpoint/safetensors/safetensors.h"

namespace mxq::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Impostor {
  std::string_view magic;
  std::string_view explanation;
};

constexpr Impostor kImpostors[] = {
    {kCompressedMagic, "this file is already compressed; `mxq decompress` restores it"},
    {"version ", "this is a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"GGUF", "this is a GGUF file; expected safetensors"},
    {"PK\x03\x04", "this is a zip archive, such as a PyTorch pickle; save it as safetensors"},
    {"\x80", "this looks like a Python pickle; save it as safetensors"},
    {"<", "this looks like a web page; download the file itself"},
};

absl::Status Truncated(int64_t size, uint64_t needed) {
  return InvalidArgument("the file is truncated: it has %d bytes and needs at least %d", size,
                         needed);
}

// Only for a length that cannot be: a valid one may well begin with an impostor's magic.
absl::Status ExplainLength(std::string_view first_bytes, uint64_t length) {
  for (const Impostor& impostor : kImpostors) {
    if (first_bytes.starts_with(impostor.magic)) return InvalidArgument("%s", impostor.explanation);
  }
  return InvalidArgument("not a safetensors file: its header would have %d bytes; the limit is %d",
                         length, kMaxHeaderBytes);
}

absl::StatusOr<std::string> ReadHeader(const File& file) {
  if (file.size() < kHeaderLengthBytes) return Truncated(file.size(), kHeaderLengthBytes);
  MXQ_ASSIGN_OR_RETURN(const std::string first_bytes, file.ReadText(0, kHeaderLengthBytes));
  uint64_t length = 0;
  std::memcpy(&length, first_bytes.data(), sizeof(length));
  if (length > kMaxHeaderBytes) return ExplainLength(first_bytes, length);
  if (std::cmp_greater(kHeaderLengthBytes + length, file.size())) {
    return Truncated(file.size(), kHeaderLengthBytes + length);
  }
  return file.ReadText(kHeaderLengthBytes, static_cast<int64_t>(length));
}

absl::Status ParseMetadata(const Json& json, Metadata& metadata) {
  MXQ_ASSIGN_OR_RETURN(metadata, StringsOf(json));
  return absl::OkStatus();
}

absl::Status ParseTensor(const Json& json, int64_t data_start, StoredTensor& tensor) {
  MXQ_ASSIGN_OR_RETURN(tensor.type, EnumMember<StoredType>(json, "dtype"));
  MXQ_ASSIGN_OR_RETURN(tensor.shape, CountsMember(json, "shape"));
  MXQ_ASSIGN_OR_RETURN(tensor.bytes, tensor.CountBytes());
  MXQ_ASSIGN_OR_RETURN(const std::vector<int64_t> range, CountsMember(json, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1] || range[1] > INT64_MAX - data_start) {
    return InvalidArgument("\"data_offsets\" must be a start and an end in the file");
  }
  if (range[1] - range[0] != tensor.bytes) {
    return InvalidArgument("%s takes %d bytes, but its offsets give %d", tensor.TypeAndShape(),
                           tensor.bytes, range[1] - range[0]);
  }
  tensor.offset = data_start + range[0];
  return absl::OkStatus();
}

// Gives where the last tensor ends.
absl::StatusOr<int64_t> CheckCoverage(const TensorMap& tensors, int64_t data_start) {
  std::vector<const StoredTensor*> in_order;
  for (const auto& [name, tensor] : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, [](const auto* t) { return std::pair(t->offset, t->bytes); });
  int64_t end = data_start;
  for (const StoredTensor* tensor : in_order) {
    if (tensor->offset < end) {
      return InvalidArgument("tensor %s overlaps the one before it", Quoted(tensor->name));
    }
    if (tensor->offset > end) {
      return InvalidArgument("there is a hole of %d bytes before tensor %s", tensor->offset - end,
                             Quoted(tensor->name));
    }
    end += tensor->bytes;
  }
  return end;
}

// Gives the size of the file that `text` is the header of.
absl::StatusOr<int64_t> ParseHeader(std::string_view text, Safetensors& contents) {
  contents.data_start = kHeaderLengthBytes + std::ssize(text);
  MXQ_RETURN_IF_ERROR(ParseMembers(text, [&](const std::string& key, const Json& value) {
    if (key == kMetadataKey) return WithContext(ParseMetadata(value, contents.metadata), key);
    StoredTensor& tensor = contents.tensors[key];
    tensor.name = key;
    tensor.file = contents.file;
    return AboutTensor(ParseTensor(value, contents.data_start, tensor), key);
  }));
  return CheckCoverage(contents.tensors, contents.data_start);
}

absl::Status ReadContents(Safetensors& contents) {
  MXQ_ASSIGN_OR_RETURN(const std::string header, ReadHeader(*contents.file));
  MXQ_ASSIGN_OR_RETURN(const int64_t end, ParseHeader(header, contents));
  const int64_t size = contents.file->size();
  if (end > size) return Truncated(size, end);
  if (end < size) return InvalidArgument("%d trailing bytes belong to no tensor", size - end);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Safetensors> OpenSafetensors(const Path& path) {
  MXQ_ASSIGN_OR_RETURN(SharedFile file, File::Open(path));
  return OpenSafetensors(std::move(file));
}

absl::StatusOr<Safetensors> OpenSafetensors(SharedFile file) {
  Safetensors contents = {.file = std::move(file)};
  MXQ_RETURN_IF_ERROR(WithContext(ReadContents(contents), Quoted(contents.file->path().native())));
  return contents;
}

absl::StatusOr<Safetensors> DecodeHeader(std::string_view header) {
  const int64_t length = std::ssize(header) - kHeaderLengthBytes;
  if (length < 0 || std::memcmp(header.data(), &length, sizeof(length)) != 0) {
    return InvalidArgument("it does not start with its length");
  }
  Safetensors contents;
  MXQ_RETURN_IF_ERROR(ParseHeader(header.substr(kHeaderLengthBytes), contents).status());
  return contents;
}

}  // namespace mxq::checkpoint
