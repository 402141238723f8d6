#include "mxq/client/cpp/exchange.h"

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <future>
#include <stop_token>
#include <thread>
#include <utility>

#include "mxq/proto/status.h"

namespace mxq {
namespace {

// gRPC ends a cancelled call sooner than this, unless a write is stuck in a full socket.
constexpr std::chrono::milliseconds kStuckAfter{100};

}  // namespace

// The call's events, on a completion queue of its own.
class Exchange::EventLoop {
 public:
  explicit EventLoop(const Conversation& conversation) : conversation_(&conversation) {}

  grpc::ClientContext& context() { return context_; }
  Ending ending() const { return {FromGrpc(status_), own_error_}; }
  bool has_lent() const { return loan_.use_count() > 1; }

  void Start(grpc::GenericStub& stub, const std::string& method, Loan loan) {
    loan_ = std::move(loan);
    const absl::StatusOr<Conversation::Request> first = conversation_->next_request(loan_);
    own_error_ = first.status();
    finished_ = !first.ok();
    if (finished_) return;
    context_.set_initial_metadata_corked(true);  // The headers leave with the first request.
    call_ = stub.PrepareCall(&context_, method, &queue_);
    call_->StartCall(nullptr);
    Write(*first);
    call_->Read(&response_, &response_);
    spin_until_ = std::chrono::steady_clock::now() + conversation_->spin;
  }

  // True at the end of the call, and false after kStuckAfter without an event.
  bool Advance() {
    while (writing_ || !finished_) {
      void* tag = nullptr;
      bool ok = false;
      const bool spins = std::chrono::steady_clock::now() < spin_until_;
      const gpr_timespec until =
          spins ? gpr_inf_past(GPR_CLOCK_MONOTONIC)
                : gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                               gpr_time_from_millis(kStuckAfter.count(), GPR_TIMESPAN));
      if (queue_.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::TIMEOUT && !spins)
        return false;
      if (tag == &writing_) OnWritten(ok);
      if (tag == &response_) OnRead(ok);
      if (tag == &status_) finished_ = true;
      if (!writing_ && more_to_write_ && conversation_->may_send()) WriteNext();
    }
    return true;
  }

  // From here on it touches nothing of its caller's.
  void Leave() {
    CancelOnError(absl::CancelledError());
    conversation_ = nullptr;
    loan_ = nullptr;
  }

 private:
  void Write(const Conversation::Request& request) {
    writing_ = true;
    more_to_write_ = !request.last;
    if (request.last) return call_->WriteLast(request.message, {}, &writing_);
    call_->Write(request.message, &writing_);
  }

  // A write that fails is no error here: the call has ended, and its status says why.
  void OnWritten(bool ok) {
    writing_ = false;
    if (!ok) more_to_write_ = false;
  }

  void WriteNext() {
    const absl::StatusOr<Conversation::Request> request = conversation_->next_request(loan_);
    request.ok() ? Write(*request) : CancelOnError(request.status());
  }

  void OnRead(bool ok) {
    if (ok && conversation_ != nullptr) CancelOnError(conversation_->on_response(response_));
    if (ok && own_error_.ok()) return call_->Read(&response_, &response_);
    more_to_write_ = false;
    call_->Finish(&status_, &status_);
  }

  void CancelOnError(const absl::Status& status) {
    own_error_.Update(status);
    if (status.ok()) return;
    more_to_write_ = false;
    context_.TryCancel();
  }

  const Conversation* conversation_;
  Loan loan_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  std::chrono::steady_clock::time_point spin_until_;

  // The addresses of these three are the tags of their events.
  bool writing_ = false;
  grpc::ByteBuffer response_;
  grpc::Status status_;

  bool more_to_write_ = false;
  bool finished_ = false;
  absl::Status own_error_;
};

Exchange::Exchange(const Conversation& conversation, const CallOptions& options)
    : options_(options), loop_(std::make_unique<EventLoop>(conversation)) {
  loop_->context().set_deadline(options.deadline);
}

Exchange::~Exchange() = default;

void Exchange::AddHeader(const std::string& key, const std::string& value) {
  loop_->context().AddMetadata(key, value);
}

Exchange::Ending Exchange::Run(grpc::GenericStub& stub, const std::string& method) {
  const auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> returned = promise->get_future();
  const auto may_leave = [this](bool has_lent) {
    return (!has_lent || options_.inputs_owner) && !options_.Check().ok();
  };
  bool has_ended = false;
  {
    const std::stop_callback on_stop(options_.stop, [this] { loop_->context().TryCancel(); });
    auto give_back = [promise, owner = options_.inputs_owner](const void* /*loan*/) mutable {
      owner = nullptr;
      promise->set_value();
    };
    loop_->Start(stub, method, Loan(this, give_back));
    do {
      has_ended = loop_->Advance();
    } while (!has_ended && !may_leave(loop_->has_lent()));
  }
  if (!has_ended) {
    const absl::Status own_error = loop_->ending().own_error;
    loop_->Leave();
    std::thread([loop = std::move(loop_)] {
      while (!loop->Advance()) continue;
    }).detach();
    return {absl::CancelledError(), own_error};
  }
  Ending ending = loop_->ending();
  loop_ = nullptr;
  while (returned.wait_for(kStuckAfter) != std::future_status::ready && !may_leave(true)) continue;
  return ending;
}

}  // namespace mxq
