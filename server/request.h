// A request message, with its tensor bytes left where they arrived.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <cstdint>

#include "absl/status/statusor.h"
#include "mxq/kernels/plan/status.h"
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

// The reading side of a stream. OnReadDone may race with the rest, which belongs to the call's
// turn.
template <typename Message>
class Inbox {
 public:
  void OnReadDone(bool ok) { state_ = ok ? State::kArrived : State::kEnded; }

  // Drops the last message, and starts to read the next, unless that is under way or there is none.
  template <typename Reactor>
  void ReadNext(Reactor& reactor) {
    if (state_ != State::kIdle) return;
    last_ = {};
    state_ = State::kPending;
    reactor.StartRead(&buffer_);
  }

  // Whether a message has arrived, which is then last().
  absl::StatusOr<bool> Receive() {
    if (state_ != State::kArrived) return false;
    state_ = State::kIdle;
    MXQ_ASSIGN_OR_RETURN(last_, Request<Message>::Parse(buffer_));
    return true;
  }

  const Request<Message>& last() const { return last_; }
  bool ended() const { return state_ == State::kEnded; }

 private:
  enum class State : uint8_t { kIdle, kPending, kArrived, kEnded };

  std::atomic<State> state_ = State::kIdle;
  grpc::ByteBuffer buffer_;
  Request<Message> last_;
};

}  // namespace mxq::server
