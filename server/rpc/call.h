// What the reactors share: a call's life, its turn-taking, its admission and its accounts.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "mxq/base/status.h"
#include "mxq/server/backend.h"
#include "mxq/server/rpc/request.h"
#include "mxq/server/telemetry/method.h"

namespace mxq::server {

using BidiReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// gRPC, the device and the staging pool all have news for a call, each on its own thread. Each
// notes its news and wakes the call. One thread at a time then runs Advance, so a reactor's state
// needs no lock, and none of them ever waits.
//
// To gRPC every call is a stream, which is the same on the wire. It would otherwise keep a unary
// call to itself until the request had come, however large or late that was.
class Call : public BidiReactor, public std::enable_shared_from_this<Call> {
 public:
  // Makes a call that lives until gRPC is done with it.
  template <typename Reactor, typename... Arguments>
  static Call* Start(Arguments&&... arguments) {
    const auto reactor = std::make_shared<Reactor>(std::forward<Arguments>(arguments)...);
    static_cast<Call&>(*reactor).Begin();
    return reactor.get();
  }

  ~Call() override;

  // These are for any thread. The first ends the call if it has waited too long, for staging or for
  // its client.
  void CheckTime();
  void Abort();

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final;
  void OnDone() final;  // It may destroy the call.

 protected:
  Call(const Backend& backend, Method method, grpc::CallbackServerContext& context);

  // Does all that can be done without waiting. An error ends the call, as does Succeed.
  virtual absl::Status Advance() = 0;
  // If so, and no write is pending, the client is not to blame for a silence.
  virtual bool AwaitsDevice() const { return false; }
  // Lets go of memory, and accounts for the work done.
  virtual void CleanUp() {}

  const Backend& backend() const { return backend_; }

  void Wake();
  // These may outlive the call. The first leaves its work to a worker, which spares the thread of a
  // device or a socket.
  std::function<void()> Waker();
  std::function<void()> DirectWaker();
  void Succeed() { outcome_ = absl::OkStatus(); }
  void Respond(grpc::ByteBuffer response);  // Succeeds, with a call's only message.

  // Admission: a call takes a device, which may be DevicePool::kLeastLoaded, and queues there for
  // all the staging that it will need. Advance does not run again until it has that.
  void TakeDevice(int device, int64_t bytes);
  absl::Status QueueForStaging(int64_t bytes);
  bool admitted() const { return staging_ != nullptr && !queued_since_; }
  int device() const { return lease_->device(); }
  const Engine& engine() const { return backend_.devices.engine(lease_->device()); }
  const std::shared_ptr<StagingPool::Reservation>& staging() const { return staging_; }

  // Drops the `last` message, and starts to read the next, unless that is under way or there is
  // none.
  template <typename Message>
  void ReadNext(Request<Message>& last) {
    if (reading_ != Reading::kIdle) return;
    last = {};
    BeginRead();
  }

  // Whether a message has arrived, which is then in `last`.
  template <typename Message>
  absl::StatusOr<bool> Receive(Request<Message>& last) {
    if (reading_ != Reading::kArrived) return false;
    MXQ_RETURN_IF_ERROR(AcceptMessage());
    MXQ_ASSIGN_OR_RETURN(last, Request<Message>::Parse(received_));
    return true;
  }

  // Both of those, for the message that a call cannot do without, which has its `content`.
  template <typename Message>
  absl::StatusOr<bool> ReceiveFirst(Request<Message>& first, const char* content = "request") {
    ReadNext(first);
    if (input_ended()) return InvalidArgument("the stream ended before its %s", content);
    return Receive(first);
  }

  bool input_ended() const { return reading_ == Reading::kEnded; }

  // One write is pending at most, and the status waits for it.
  bool writing() const { return writing_; }
  void Write(grpc::ByteBuffer message);

  // Lets clients find a tensor that the call has made. It goes again if the reply cannot be sent.
  absl::Status Publish(const ResidentTensor& tensor);

  void CountAs(Format format) { format_ = format; }

  // Bytes that move restart the idle timeout.
  void CountInput(int64_t bytes);
  void CountOutput(int64_t bytes);
  void CountWork(const StageSeconds& seconds, const Statistics& statistics = {});

 private:
  using Clock = std::chrono::steady_clock;

  enum class Reading : uint8_t { kIdle, kPending, kArrived, kEnded };

  void Begin();
  absl::Status Enter();
  void BeginRead();
  absl::Status AcceptMessage();
  void Refuse(const absl::Status& why);
  void TakeTurns();
  void Step();
  absl::Status Proceed();
  absl::Status Explain(const absl::Status& error) const;
  StagingPool::Lane LaneFor(int64_t bytes) const;
  void LeaveQueue();
  void RestartTimeout() { expiry_ = Clock::now() + backend_.calls.limits().idle_timeout; }
  bool expired() const { return Clock::now() > expiry_.load(); }
  bool is_late() const { return context_->deadline() <= std::chrono::system_clock::now(); }
  void End();
  void CutOff();

  const Backend backend_;
  const Method method_;
  const Clock::time_point start_ = Clock::now();
  std::shared_ptr<Call> self_;
  std::optional<CallRegistry::Entry> entry_;
  std::optional<Intake::Account> account_;
  std::string tag_;  // Held, unless it is empty.
  std::vector<std::string> published_;

  std::mutex context_mutex_;              // For a use after the status has been sent.
  grpc::CallbackServerContext* context_;  // Null after OnDone.

  std::atomic<int> wakes_ = 0;  // Not yet answered by a Step.
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> refused_ = false;
  absl::Status refusal_;  // Set once, before refused_.
  std::atomic<Reading> reading_ = Reading::kIdle;
  std::atomic<bool> writing_ = false;
  std::atomic<Clock::time_point> expiry_ = Clock::time_point::max();

  std::unique_ptr<DevicePool::Lease> lease_;
  std::shared_ptr<StagingPool::Reservation> staging_;
  std::optional<Clock::time_point> queued_since_;
  grpc::ByteBuffer received_;
  std::optional<int64_t> message_bytes_;  // Of the last one that was accepted.
  grpc::ByteBuffer written_;
  grpc::ByteBuffer response_;
  Format format_ = Format::kMxfp8;
  int64_t input_bytes_ = 0;
  int64_t output_bytes_ = 0;
  std::optional<absl::Status> outcome_;
  bool ended_ = false;
};

}  // namespace mxq::server
