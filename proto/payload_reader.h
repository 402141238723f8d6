// Reading a message without copying its tensor bytes.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/base/rope.h"

namespace mxq {

// The `bytes` fields of one message, left where gRPC received them.
//
// Parse swaps each such field for a short ticket, and gives the rest to the generated parser. That
// one decides what order, repeats and oneofs mean, so any valid encoding is read as it would be.
class Payloads {
 public:
  // Empties `buffer`. INVALID_ARGUMENT if it is malformed, or if its other fields take more than
  // `max_other_bytes`. Each field that is no number counts for the memory it takes once parsed.
  static absl::StatusOr<Payloads> Parse(grpc::ByteBuffer& buffer, int64_t max_other_bytes,
                                        google::protobuf::Message& message);

  // What a `bytes` field of the parsed message stands for, valid for this object's life.
  Rope Of(const std::string& ticket) const;

 private:
  // The buffer must be the last to let go of the bytes: gRPC 1.51 can crash when a bare slice
  // returns memory to a resource quota.
  struct Received {
    grpc::ByteBuffer buffer;
    std::vector<grpc::Slice> slices;
  };

  std::unique_ptr<Received> received_;
  std::vector<Rope> ropes_;
};

}  // namespace mxq
