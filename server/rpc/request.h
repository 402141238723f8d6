// A request message, with its tensor bytes left where they arrived.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "absl/status/statusor.h"
#include "mxq/base/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/payload_reader.h"
#include "mxq/server/limits.h"

namespace mxq::server {

template <typename Message>
struct Request {
  // Empties `buffer`.
  static absl::StatusOr<Request> Parse(grpc::ByteBuffer& buffer) {
    Request request;
    MXQ_ASSIGN_OR_RETURN(request.payloads, Payloads::Parse(buffer, kMaxSpecBytes, request.fields));
    MXQ_RETURN_IF_ERROR(RefuseUnknownFields(request.fields));
    return request;
  }

  Message fields;
  Payloads payloads;
};

}  // namespace mxq::server
