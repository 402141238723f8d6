// Unary calls that need no device.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <utility>

#include "mxq/kernels/plan/status.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/call.h"
#include "mxq/server/request.h"

namespace mxq::server {

// `Handler` takes a const Message&, and gives a StatusOr of the response.
template <typename Message, typename Handler>
class InstantReactor final : public Reactor<grpc::ServerUnaryReactor> {
 public:
  InstantReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context,
                 const grpc::ByteBuffer& request, grpc::ByteBuffer& response, Handler handler)
      : Reactor(backend, method, context),
        request_(request),
        response_(response),
        handler_(std::move(handler)) {}

 private:
  absl::Status Advance() override {
    MXQ_ASSIGN_OR_RETURN(const auto request, Request<Message>::Parse(request_));
    MXQ_ASSIGN_OR_RETURN(const auto response, handler_(request.fields));
    response_ = Encode(response);
    Succeed();
    return absl::OkStatus();
  }

  grpc::ByteBuffer request_;
  grpc::ByteBuffer& response_;
  Handler handler_;
};

template <typename Message, typename Handler>
grpc::ServerUnaryReactor* Answer(const Backend& backend, Method method,
                                 grpc::CallbackServerContext& context,
                                 const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                 Handler handler) {
  return Call::Start<InstantReactor<Message, Handler>>(backend, method, context, request, response,
                                                       std::move(handler));
}

}  // namespace mxq::server
