// Writing a message without copying its tensor bytes.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace mxq {

// A slice that points at `bytes`, and keeps `hold` until gRPC has no more use for them. That may be
// after the write has completed, or the call has, and on any thread.
grpc::Slice Lend(std::span<const std::byte> bytes, std::shared_ptr<const void> hold);

// An encoded message, as a list of slices.
class PayloadWriter {
 public:
  PayloadWriter() = default;
  explicit PayloadWriter(const google::protobuf::MessageLite& other_fields);

  PayloadWriter& AddBytes(int field, grpc::Slice bytes);
  PayloadWriter& AddMessage(int field, const PayloadWriter& message);

  grpc::ByteBuffer Finish() const { return {slices_.data(), slices_.size()}; }

 private:
  void AddPrefix(int field, size_t size);
  void Add(grpc::Slice slice);

  std::vector<grpc::Slice> slices_;
  size_t size_ = 0;
};

// A message with no tensor bytes.
inline grpc::ByteBuffer Encode(const google::protobuf::MessageLite& message) {
  return PayloadWriter(message).Finish();
}

}  // namespace mxq
