#include "mxq/server/rpc/call.h"

#include <string>

#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/proto/status.h"
#include "mxq/proto/transport.h"
#include "mxq/server/limits.h"
#include "mxq/server/net/socket_meter.h"
#include "mxq/server/telemetry/log.h"

namespace mxq::server {

Call::Call(const Backend& backend, Method method, grpc::CallbackServerContext& context)
    : backend_(backend), method_(method), context_(&context) {}

Call::~Call() {
  account_.reset();  // The server may go as soon as the last call has left.
  if (entry_) backend_.calls.Leave(*entry_);
}

void Call::Begin() {
  self_ = shared_from_this();
  ++wakes_;  // Others can find the call from here on, and must not step it yet.
  account_.emplace(backend_.intake, SocketMeter::ConnectionOf(context_->peer()),
                   [weak = weak_from_this()](const absl::Status& why) {
                     if (const std::shared_ptr<Call> call = weak.lock()) call->Refuse(why);
                   });
  if (const absl::Status status = Enter(); !status.ok()) outcome_ = status;
  RestartTimeout();
  TakeTurns();
}

absl::Status Call::Enter() {
  MXQ_ASSIGN_OR_RETURN(entry_, backend_.calls.Enter(self_, TraitsOf(method_).streams));
  const auto header = context_->client_metadata().find(kTagKey);
  if (header == context_->client_metadata().end()) return absl::OkStatus();
  std::string tag(header->second.begin(), header->second.end());
  MXQ_RETURN_IF_ERROR(backend_.tensors.HoldTag(tag));
  tag_ = std::move(tag);
  return absl::OkStatus();
}

void Call::Wake() {
  if (wakes_++ == 0) TakeTurns();  // Otherwise the thread that is stepping will step again.
}

void Call::TakeTurns() {
  for (int answered = wakes_; answered > 0; answered = wakes_ -= answered) Step();
}

std::function<void()> Call::Waker() {
  return [weak = weak_from_this()] {
    if (const std::shared_ptr<Call> call = weak.lock()) {
      call->backend_.workers.Post([call] { call->Wake(); });
    }
  };
}

std::function<void()> Call::DirectWaker() {
  return [weak = weak_from_this()] {
    if (const std::shared_ptr<Call> call = weak.lock()) call->Wake();
  };
}

void Call::CheckTime() {
  if (expired()) Wake();
}

void Call::Abort() {
  aborted_ = true;
  Wake();
}

void Call::Refuse(const absl::Status& why) {
  if (refused_) return;
  refusal_ = why;
  refused_ = true;
  Wake();
}

void Call::OnCancel() {
  cancelled_ = true;
  Wake();
}

void Call::OnDone() {
  if (cancelled_ || !outcome_->ok()) {
    for (const std::string& name : published_) backend_.tensors.Delete(name).IgnoreError();
  }
  const std::shared_ptr<Call> last = std::move(self_);
  const std::lock_guard lock(context_mutex_);
  context_ = nullptr;
}

void Call::TakeDevice(int device, int64_t bytes) {
  lease_ = backend_.devices.Assign(device, bytes);
}

absl::Status Call::QueueForStaging(int64_t bytes) {
  auto reservation = engine().staging().Reserve(bytes, Waker(), LaneFor(bytes));
  if (absl::IsFailedPrecondition(reservation.status())) {
    return WithContext(reservation.status(), "the server's --staging-mib is too small");
  }
  MXQ_ASSIGN_OR_RETURN(staging_, std::move(reservation));
  if (staging_->granted()) return absl::OkStatus();
  MXQ_RETURN_IF_ERROR(backend_.calls.AddQueuedBytes(*message_bytes_));
  queued_since_ = Clock::now();
  expiry_ = *queued_since_ + backend_.calls.limits().queue_timeout;
  return absl::OkStatus();
}

// A unary call has all of its input. A stream can stall, so it must be so small that the most
// streams there can be would leave half of the express lane free.
StagingPool::Lane Call::LaneFor(int64_t bytes) const {
  const int64_t share = engine().options().express_bytes / 2 / backend_.calls.limits().max_streams;
  const bool may_clog = TraitsOf(method_).streams && bytes > share;
  return may_clog ? StagingPool::Lane::kOrdinary : StagingPool::Lane::kExpress;
}

void Call::LeaveQueue() {
  CountWork({.queue = SecondsSince(*queued_since_)});
  queued_since_.reset();
  backend_.calls.RemoveQueuedBytes(*message_bytes_);
  RestartTimeout();
}

void Call::BeginRead() {
  reading_ = Reading::kPending;
  account_->BeginRead();
  StartRead(&received_);
}

void Call::OnReadDone(bool ok) {
  account_->EndRead(static_cast<int64_t>(received_.Length()));
  reading_ = ok ? Reading::kArrived : Reading::kEnded;
  Wake();
}

absl::Status Call::AcceptMessage() {
  reading_ = Reading::kIdle;
  message_bytes_ = static_cast<int64_t>(received_.Length());
  if (message_bytes_ <= kMaxRequestBytes) return absl::OkStatus();
  backend_.metrics.AddOversizedRequest();
  return absl::ResourceExhaustedError(
      absl::StrFormat("a request of %d bytes is larger than max_request_bytes, %d", *message_bytes_,
                      kMaxRequestBytes));
}

void Call::Respond(grpc::ByteBuffer response) {
  response_.Swap(&response);
  Succeed();
}

void Call::Write(grpc::ByteBuffer message) {
  written_.Swap(&message);
  writing_ = true;
  StartWrite(&written_);
}

void Call::OnWriteDone(bool ok) {
  written_.Clear();
  if (!ok) cancelled_ = true;
  writing_ = false;
  Wake();
}

absl::Status Call::Publish(const ResidentTensor& tensor) {
  // gRPC may not have noticed yet, and would send a reply that nobody waits for.
  if (is_late()) return absl::DeadlineExceededError("the deadline passed");
  MXQ_RETURN_IF_ERROR(backend_.tensors.Publish(tensor, tag_));
  published_.push_back(tensor.info.name);
  return absl::OkStatus();
}

void Call::CountInput(int64_t bytes) {
  if (bytes == 0) return;
  input_bytes_ += bytes;
  backend_.metrics.AddInputBytes(method_, format_, lease_->device(), bytes);
  RestartTimeout();
}

void Call::CountOutput(int64_t bytes) {
  output_bytes_ += bytes;
  backend_.metrics.AddOutputBytes(method_, format_, lease_->device(), bytes);
  RestartTimeout();
}

void Call::CountWork(const StageSeconds& seconds, const Statistics& statistics) {
  backend_.metrics.AddWork(lease_->device(), seconds, statistics);
}

void Call::Step() {
  if (!outcome_) {
    if (const absl::Status status = Proceed(); !status.ok()) outcome_ = Explain(status);
  }
  if (outcome_ && !ended_ && !writing_) End();
  if (outcome_ && expired()) CutOff();
}

absl::Status Call::Proceed() {
  if (cancelled_) return absl::CancelledError();
  if (aborted_) return absl::UnavailableError("the server is stopping");
  if (refused_) {
    backend_.metrics.AddOversizedRequest();
    return refusal_;
  }
  if (queued_since_ && staging_->granted()) LeaveQueue();
  if (!writing_ && AwaitsDevice()) RestartTimeout();
  if (!expired()) return queued_since_ ? absl::OkStatus() : Advance();
  const CallLimits& limits = backend_.calls.limits();
  if (queued_since_) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "no staging memory came free in %d s; try again later", limits.queue_timeout.count()));
  }
  return absl::DeadlineExceededError(absl::StrFormat(
      "the client has neither sent nor taken any bytes for %d s", limits.idle_timeout.count()));
}

absl::Status Call::Explain(const absl::Status& error) const {
  // Only a device gives this. Another server can do the work.
  if (absl::IsInternal(error)) {
    backend_.monitor.Suspect();
    return WithContext(absl::UnavailableError(error.message()),
                       "device " + backend_.devices.name(lease_->device()));
  }
  // A cancelled stream also looks like one with too few bytes.
  if (!cancelled_ && !context_->IsCancelled()) return error;
  return is_late() ? absl::DeadlineExceededError("the deadline passed")
                   : absl::CancelledError("the call was cancelled");
}

// The accounts come first, so that a client which has its status finds its call in the metrics.
void Call::End() {
  ended_ = true;
  CleanUp();
  if (queued_since_) LeaveQueue();
  const double seconds = SecondsSince(start_);
  const LogLevel level = outcome_->ok() ? LogLevel::kDebug : LogLevel::kInfo;
  if (Logs(level)) {
    Log(level, "call ended",
        {{"method", TraitsOf(method_).name},
         {"code", absl::StatusCodeToString(outcome_->code())},
         {"error", std::string(outcome_->message())},
         {"peer", context_->peer()},
         {"device", lease_ ? backend_.devices.name(lease_->device()) : ""},
         {"input_bytes", input_bytes_},
         {"output_bytes", output_bytes_},
         {"seconds", seconds}});
  }
  staging_.reset();
  lease_.reset();
  if (!tag_.empty()) backend_.tensors.ReleaseTag(tag_);
  if (!outcome_->ok() && (TraitsOf(method_).streams || !message_bytes_)) account_->WriteOff();
  if (entry_ && TraitsOf(method_).streams) backend_.calls.EndStream();
  backend_.metrics.AddRequest(method_, outcome_->code(), seconds);
  RestartTimeout();
  if (outcome_->ok() && response_.Valid())
    return StartWriteAndFinish(&response_, {}, grpc::Status::OK);
  Finish(ToGrpc(*outcome_));
}

// A client that takes nothing cannot be told why, and its replies would hold their staging.
void Call::CutOff() {
  expiry_ = Clock::time_point::max();
  const std::lock_guard lock(context_mutex_);
  if (context_ != nullptr) context_->TryCancel();
}

}  // namespace mxq::server
