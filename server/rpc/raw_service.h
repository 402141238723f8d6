// A gRPC service whose methods are reactors.
#pragma once

#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>

#include <list>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/server/rpc/call.h"

namespace mxq::server {

// It does what a generated service does, but declares every method as a stream; see Call.
class RawService final : public grpc::Service {
 public:
  RawService(const Backend& backend, std::string name)
      : backend_(backend), name_(std::move(name)) {}

  // Each call is a Reactor, made of the backend, the method, its context and `more`.
  template <typename Reactor, typename... More>
  void Add(Method method, const More&... more) {
    namespace rpc = grpc::internal;
    const auto start = [this, method, more...](grpc::CallbackServerContext* context) {
      return Call::Start<Reactor>(backend_, method, *context, more...);
    };
    const int index = static_cast<int>(paths_.size());
    paths_.push_back(absl::StrCat("/", name_, "/", TraitsOf(method).name));
    AddMethod(
        new rpc::RpcServiceMethod(paths_.back().c_str(), rpc::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(index,
                          new rpc::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>(start));
  }

 private:
  const Backend backend_;
  const std::string name_;
  std::list<std::string> paths_;  // gRPC points into them.
};

}  // namespace mxq::server
