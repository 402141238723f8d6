// What the reactors share: a call's life, its turn-taking and its accounts.
#pragma once

#include <grpcpp/server_context.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "mxq/kernels/pipeline/pipeline.h"
#include "mxq/server/metrics.h"

namespace mxq::server {

// What a call runs on. It outlives every call.
struct Backend {
  const Engine& engine;
  Metrics& metrics;
};

// gRPC, the device and the staging pool all have news for a call, each on its own thread. Each
// notes its news and calls Wake. One of them at a time then runs Advance, so a reactor's state
// needs no lock, and none of them ever waits.
class Call : public std::enable_shared_from_this<Call> {
 public:
  // Makes a call that lives until gRPC is done with it.
  template <typename Reactor, typename... Arguments>
  static Reactor* Start(Arguments&&... arguments) {
    const auto reactor = std::make_shared<Reactor>(std::forward<Arguments>(arguments)...);
    Call& call = *reactor;
    call.self_ = reactor;
    call.Wake();
    return reactor.get();
  }

  virtual ~Call() = default;

 protected:
  Call(const Backend& backend, Method method, grpc::CallbackServerContext& context);

  // Does all that can be done without waiting. An error ends the call, as does Succeed.
  virtual absl::Status Advance() = 0;
  // Whether a write is pending, during which gRPC takes no status.
  virtual bool Writing() const = 0;
  virtual void SendStatus(const grpc::Status& status) = 0;

  void Wake();
  void Cancel();  // For OnCancel.
  void Retire();  // For OnDone. It may destroy the call.
  void Succeed() { outcome_ = absl::OkStatus(); }

  absl::Status StartPipeline(Plan plan, int64_t scratch_bytes);
  Pipeline* pipeline() const { return pipeline_.get(); }  // Null before that.

  void CountInput(int64_t bytes);
  void CountOutput(int64_t bytes);

 private:
  void Step();
  absl::Status WhyCancelled() const;
  void End();

  const Backend backend_;
  grpc::CallbackServerContext& context_;
  RequestTimer timer_;
  std::shared_ptr<Call> self_;

  std::atomic<int> wakes_ = 0;  // Not yet answered by a Step.
  std::atomic<bool> cancelled_ = false;

  std::shared_ptr<Pipeline> pipeline_;
  std::optional<absl::Status> outcome_;
  bool ended_ = false;
};

}  // namespace mxq::server
