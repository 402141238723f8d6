#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "mxq/client/checkpoint/json.h"
#include "mxq/client/checkpoint/safetensors.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Gives each tensor its offset in the data, and returns the data's size. Wider types go first, so
// that every tensor is aligned without padding.
absl::StatusOr<int64_t> LayOut(std::vector<TensorHeader> headers, TensorMap& tensors) {
  std::ranges::stable_sort(headers, std::greater(), [](const auto& h) { return BitsOf(h.type); });
  int64_t end = 0;
  for (const TensorHeader& header : headers) {
    MXQ_ASSIGN_OR_RETURN(const int64_t bytes, header.CountBytes());
    const StoredTensor tensor = {header, /*file=*/nullptr, /*offset=*/end, bytes};
    if (header.name == kMetadataKey || !tensors.emplace(header.name, tensor).second) {
      return InvalidArgument("the name %s would be used twice in the output", Quoted(header.name));
    }
    if (__builtin_add_overflow(end, bytes, &end)) return InvalidArgument("the output is too large");
  }
  return end;
}

// All that comes before the data.
absl::StatusOr<std::string> EncodeHeader(const Safetensors& contents) {
  Json json = {{kMetadataKey, contents.metadata}};
  for (const auto& [name, tensor] : contents.tensors) {
    json[name] = {{"dtype", NameOf(tensor.type)},
                  {"shape", tensor.shape},
                  {"data_offsets", {tensor.offset, tensor.offset + tensor.bytes}}};
  }
  std::string text = Dump(json);
  const int64_t length = RoundUp(std::ssize(text), kHeaderLengthBytes);
  if (length > kMaxHeaderBytes) {
    return InvalidArgument("the output's header would have %d bytes; the limit is %d", length,
                           kMaxHeaderBytes);
  }
  text.resize(length, ' ');
  text.insert(0, kHeaderLengthBytes, '\0');
  std::memcpy(text.data(), &length, kHeaderLengthBytes);
  return text;
}

}  // namespace

absl::StatusOr<Safetensors> CreateSafetensors(const Path& path, std::vector<TensorHeader> tensors,
                                              Metadata metadata) {
  Safetensors contents = {.metadata = std::move(metadata)};
  MXQ_ASSIGN_OR_RETURN(const int64_t data_bytes, LayOut(std::move(tensors), contents.tensors));
  MXQ_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(contents));
  MXQ_ASSIGN_OR_RETURN(File file, File::Create(path, std::ssize(header) + data_bytes));
  MXQ_RETURN_IF_ERROR(file.Write(0, std::as_bytes(std::span(header))));
  contents.file = std::make_shared<const File>(std::move(file));
  for (auto& [name, tensor] : contents.tensors) {
    tensor.file = contents.file;
    tensor.offset += std::ssize(header);
  }
  return contents;
}

}  // namespace mxq::checkpoint
