#include "mxq/proto/payload_writer.h"

#include <string>
#include <utility>

#include "mxq/proto/wire_format.h"

namespace mxq {

grpc::Slice Lend(std::span<const std::byte> bytes, std::shared_ptr<const void> hold) {
  using Hold = std::shared_ptr<const void>;
  return {const_cast<std::byte*>(bytes.data()), bytes.size(),
          [](void* kept) { delete static_cast<Hold*>(kept); }, new Hold(std::move(hold))};
}

PayloadWriter::PayloadWriter(const google::protobuf::MessageLite& other_fields) {
  Add(grpc::Slice(other_fields.SerializeAsString()));
}

PayloadWriter& PayloadWriter::AddBytes(int field, grpc::Slice bytes) {
  AddPrefix(field, bytes.size());
  Add(std::move(bytes));
  return *this;
}

PayloadWriter& PayloadWriter::AddMessage(int field, const PayloadWriter& message) {
  AddPrefix(field, message.size_);
  for (const grpc::Slice& slice : message.slices_) Add(slice);
  return *this;
}

void PayloadWriter::AddPrefix(int field, size_t size) {
  std::string prefix;
  AppendVarint(field << 3 | static_cast<int>(WireType::kSized), prefix);
  AppendVarint(size, prefix);
  Add(grpc::Slice(prefix));
}

void PayloadWriter::Add(grpc::Slice slice) {
  size_ += slice.size();
  if (slice.size() > 0) slices_.push_back(std::move(slice));
}

}  // namespace mxq
