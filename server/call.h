// What the reactors share: a call's life, its turn-taking, its admission and its accounts.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "mxq/server/backend.h"
#include "mxq/server/method.h"

namespace mxq::server {

// gRPC, the device and the staging pool all have news for a call, each on its own thread. Each
// notes its news and wakes the call. One thread at a time then runs Advance, so a reactor's state
// needs no lock, and none of them ever waits.
class Call : public std::enable_shared_from_this<Call> {
 public:
  // Makes a call that lives until gRPC is done with it.
  template <typename Reactor, typename... Arguments>
  static Reactor* Start(Arguments&&... arguments) {
    const auto reactor = std::make_shared<Reactor>(std::forward<Arguments>(arguments)...);
    static_cast<Call&>(*reactor).Begin();
    return reactor.get();
  }

  virtual ~Call();

  // These are for any thread. The first ends the call if it has waited too long, for staging or for
  // its client.
  void CheckTime();
  void Abort();

 protected:
  Call(const Backend& backend, Method method, grpc::CallbackServerContext& context);

  // Does all that can be done without waiting. An error ends the call, as does Succeed.
  virtual absl::Status Advance() = 0;
  // If so, and no write is pending, the client is not to blame for a silence.
  virtual bool AwaitsDevice() const { return false; }
  // Lets go of memory, and accounts for the work done.
  virtual void CleanUp() {}
  virtual void SendStatus(const grpc::Status& status) = 0;

  const Backend& backend() const { return backend_; }

  void Wake();
  // These may outlive the call. The first leaves its work to a worker, which spares the thread of a
  // device or a socket.
  std::function<void()> Waker();
  std::function<void()> DirectWaker();
  void Cancel();  // For OnCancel.
  void Retire();  // For OnDone. It may destroy the call.
  void Succeed() { outcome_ = absl::OkStatus(); }

  // Admission: a call takes a device, which may be DevicePool::kLeastLoaded, and queues there for
  // all the staging that it will need. Advance does not run again until it has that.
  void TakeDevice(int device, int64_t bytes);
  absl::Status QueueForStaging(int64_t bytes);
  bool admitted() const { return staging_ != nullptr && !queued_since_; }
  int device() const { return lease_->device(); }
  const Engine& engine() const { return backend_.devices.engine(lease_->device()); }
  const std::shared_ptr<StagingPool::Reservation>& staging() const { return staging_; }

  // One write is pending at most, and the status waits for it. BeginWrite gives what to pass to
  // StartWrite.
  bool writing() const { return writing_; }
  const grpc::ByteBuffer* BeginWrite(grpc::ByteBuffer message);
  void EndWrite(bool ok);  // For OnWriteDone.

  // Bytes that move restart the idle timeout.
  void CountInput(int64_t bytes);
  void CountOutput(int64_t bytes);
  void CountWork(const StageSeconds& seconds, const Statistics& statistics = {});

 private:
  using Clock = std::chrono::steady_clock;

  void Begin();
  void TakeTurns();
  void Step();
  absl::Status Proceed();
  absl::Status Explain(const absl::Status& error) const;
  StagingPool::Lane LaneFor(int64_t bytes) const;
  void LeaveQueue();
  void RestartTimeout() { expiry_ = Clock::now() + backend_.calls.limits().idle_timeout; }
  bool expired() const { return Clock::now() > expiry_.load(); }
  void End();
  void CutOff();

  const Backend backend_;
  const Method method_;
  const Clock::time_point start_ = Clock::now();
  std::shared_ptr<Call> self_;
  std::optional<CallRegistry::Entry> entry_;

  std::mutex context_mutex_;              // For a use after the status has been sent.
  grpc::CallbackServerContext* context_;  // Null after OnDone.

  std::atomic<int> wakes_ = 0;  // Not yet answered by a Step.
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> writing_ = false;
  std::atomic<Clock::time_point> expiry_ = Clock::time_point::max();

  std::unique_ptr<DevicePool::Lease> lease_;
  std::shared_ptr<StagingPool::Reservation> staging_;
  std::optional<Clock::time_point> queued_since_;
  grpc::ByteBuffer written_;
  int64_t input_bytes_ = 0;
  int64_t output_bytes_ = 0;
  std::optional<absl::Status> outcome_;
  bool ended_ = false;
};

// A Call that is one of gRPC's kinds of reactor.
template <typename GrpcReactor>
class Reactor : public GrpcReactor, public Call {
 public:
  void OnCancel() final { Cancel(); }
  void OnDone() final { Retire(); }

 protected:
  using Call::Call;

 private:
  void SendStatus(const grpc::Status& status) final { this->Finish(status); }
};

}  // namespace mxq::server
