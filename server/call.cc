#include "mxq/server/call.h"

#include <chrono>

#include "mxq/kernels/plan/status.h"
#include "mxq/proto/status.h"

namespace mxq::server {

Call::Call(const Backend& backend, Method method, grpc::CallbackServerContext& context)
    : backend_(backend), context_(context), timer_(backend.metrics, method) {}

void Call::Wake() {
  if (wakes_++ > 0) return;  // The thread that is stepping will step again.
  for (int answered = wakes_; answered > 0; answered = wakes_ -= answered) Step();
}

void Call::Cancel() {
  cancelled_ = true;
  Wake();
}

void Call::Retire() { const std::shared_ptr<Call> last = std::move(self_); }

absl::Status Call::StartPipeline(Plan plan, int64_t scratch_bytes) {
  const auto wake = [weak = weak_from_this()] {
    if (const std::shared_ptr<Call> call = weak.lock()) call->Wake();
  };
  auto started = Pipeline::Start(backend_.engine, std::move(plan), wake, scratch_bytes);
  if (absl::IsFailedPrecondition(started.status())) {
    return WithContext(started.status(), "the server's --staging-mib is too small");
  }
  MXQ_ASSIGN_OR_RETURN(pipeline_, std::move(started));
  return absl::OkStatus();
}

void Call::CountInput(int64_t bytes) {
  backend_.metrics.AddInputBytes(pipeline_->plan().operation(), bytes);
}

void Call::CountOutput(int64_t bytes) {
  backend_.metrics.AddOutputBytes(pipeline_->plan().operation(), bytes);
}

void Call::Step() {
  if (ended_) return;
  if (!outcome_) {
    const absl::Status status = cancelled_ ? absl::CancelledError() : Advance();
    // A cancelled stream also looks like one with too few bytes.
    if (!status.ok()) outcome_ = cancelled_ || context_.IsCancelled() ? WhyCancelled() : status;
  }
  if (outcome_ && !Writing()) End();
}

absl::Status Call::WhyCancelled() const {
  return context_.deadline() <= std::chrono::system_clock::now()
             ? absl::DeadlineExceededError("the deadline passed")
             : absl::CancelledError("the call was cancelled");
}

// The accounts come first, so that a client which has its status finds its call in the metrics.
void Call::End() {
  ended_ = true;
  if (pipeline_) backend_.metrics.AddWork(pipeline_->seconds(), pipeline_->statistics());
  pipeline_.reset();
  timer_.End(outcome_->code());
  SendStatus(ToGrpc(*outcome_));
}

}  // namespace mxq::server
