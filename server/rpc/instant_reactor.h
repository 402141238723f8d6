// Unary calls that need no device.
#pragma once

#include <functional>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/request.h"

namespace mxq::server {

template <typename Message, typename Response>
class InstantReactor final : public Call {
 public:
  using Handler = std::function<absl::StatusOr<Response>(const Message&)>;

  InstantReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context,
                 Handler handler)
      : Call(backend, method, context), handler_(std::move(handler)) {}

 private:
  absl::Status Advance() override {
    Request<Message> request;
    MXQ_ASSIGN_OR_RETURN(const bool arrived, ReceiveFirst(request));
    if (!arrived) return absl::OkStatus();
    MXQ_ASSIGN_OR_RETURN(const Response response, handler_(request.fields));
    Respond(Encode(response));
    return absl::OkStatus();
  }

  const Handler handler_;
};

}  // namespace mxq::server
