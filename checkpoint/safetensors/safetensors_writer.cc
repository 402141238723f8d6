#include <algorithm>
#include <cstring>
#include <functional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_join.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/safetensors.h"

namespace mxq::checkpoint {

// Wider types go first, so that every tensor is aligned without padding.
absl::StatusOr<int64_t> LayOut(std::span<StoredTensor* const> tensors) {
  std::vector<StoredTensor*> in_order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(in_order, std::greater(), [](const auto* t) { return BitsOf(t->type); });
  std::unordered_set<std::string_view> names = {kMetadataKey};
  int64_t end = 0;
  for (StoredTensor* tensor : in_order) {
    if (!names.insert(tensor->name).second) {
      return InvalidArgument("the name %s would be used twice in the output", Quoted(tensor->name));
    }
    tensor->offset = end;
    MXQ_ASSIGN_OR_RETURN(tensor->bytes, tensor->CountBytes());
    if (__builtin_add_overflow(end, tensor->bytes, &end)) {
      return InvalidArgument("the output is too large");
    }
  }
  return end;
}

absl::StatusOr<std::string> EncodeHeader(std::span<StoredTensor* const> tensors,
                                         const Metadata& metadata) {
  std::vector<std::string> members;
  if (!metadata.empty()) members.push_back(Dump(kMetadataKey) + ":" + Dump(metadata));
  for (const StoredTensor* tensor : tensors) {
    members.push_back(absl::StrFormat(R"(%s:{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
                                      Dump(tensor->name), NameOf(tensor->type),
                                      absl::StrJoin(tensor->shape, ","), tensor->offset,
                                      tensor->offset + tensor->bytes));
  }
  std::string text =
      std::string(kHeaderLengthBytes, '\0') + "{" + absl::StrJoin(members, ",") + "}";
  text.resize(RoundUp(std::ssize(text), kHeaderLengthBytes), ' ');
  const int64_t length = std::ssize(text) - kHeaderLengthBytes;
  if (length > kMaxHeaderBytes) {
    return InvalidArgument("the output's header would have %d bytes; the limit is %d", length,
                           kMaxHeaderBytes);
  }
  std::memcpy(text.data(), &length, kHeaderLengthBytes);
  return text;
}

absl::StatusOr<SharedFile> CreateSafetensors(const Path& path,
                                             std::span<StoredTensor* const> tensors,
                                             const Metadata& metadata) {
  MXQ_RETURN_IF_ERROR(LayOut(tensors).status());
  MXQ_ASSIGN_OR_RETURN(const std::string header, EncodeHeader(tensors, metadata));
  for (StoredTensor* tensor : tensors) tensor->offset += std::ssize(header);
  return RecreateSafetensors(path, tensors, header);
}

absl::StatusOr<SharedFile> RecreateSafetensors(const Path& path,
                                               std::span<StoredTensor* const> tensors,
                                               std::string_view header) {
  int64_t size = std::ssize(header);
  for (const StoredTensor* tensor : tensors) size += tensor->bytes;
  MXQ_ASSIGN_OR_RETURN(SharedFile file, File::Create(path, size));
  MXQ_RETURN_IF_ERROR(file->Write(0, std::as_bytes(std::span(header))));
  for (StoredTensor* tensor : tensors) tensor->file = file;
  return file;
}

}  // namespace mxq::checkpoint
