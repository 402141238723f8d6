#include "mxq/tests/soak/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <utility>

#include "mxq/proto/status.h"
#include "mxq/proto/transport.h"

namespace mxq::soak {
namespace {

using enum Mishap::Kind;

std::shared_ptr<grpc::Channel> Dial(int port, bool narrow) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, narrow ? 0 : 1);
  return grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port),
                                   grpc::InsecureChannelCredentials(), arguments);
}

// One call, which reads while it writes. The address of each flag is its operation's tag.
class Exchange {
 public:
  Exchange(grpc::CompletionQueue& events, const Messages& requests, const std::string& tag,
           const Mishap& mishap)
      : events_(events),
        unsent_(requests),
        mishap_(mishap.kind),
        due_(Clock::now() + mishap.delay) {
    context_.set_deadline(mishap_ == kDeadline ? due_ : Clock::now() + kPatience);
    context_.AddMetadata(kTagKey, tag);
  }

  Reply Run(grpc::GenericStub& stub, const std::string& method) && {
    const auto stream = stub.PrepareCall(&context_, method, &events_);
    stream->StartCall(Begin(writing_));
    while (writing_ || !ended_) {
      AwaitEvent();
      Proceed(*stream);
    }
    grpc::Status status;
    stream->Finish(&status, Begin(writing_));
    while (writing_) AwaitEvent();
    return {FromGrpc(status), std::move(replies_)};
  }

 private:
  static bool* Begin(bool& pending) { return &(pending = true); }

  void Proceed(grpc::GenericClientAsyncReaderWriter& stream) {
    if (ended_) return;
    if (!reading_ && mishap_ != kStalledReader) stream.Read(&incoming_, Begin(reading_));
    const bool is_last = unsent_.size() == 1;
    if (writing_ || unsent_.empty() || (is_last && mishap_ == kStalledWriter)) return;
    stream.Write(unsent_.front(),
                 is_last ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions(),
                 Begin(writing_));
    unsent_ = unsent_.subspan(1);
  }

  void AwaitEvent() {
    void* tag = nullptr;
    bool ok = false;
    const Clock::time_point until = mishap_ == kNone ? Clock::time_point::max() : due_;
    if (events_.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::TIMEOUT) {
      if (std::exchange(mishap_, kNone) == kCancellation) context_.TryCancel();
    } else if (tag == &writing_) {
      writing_ = false;
      if (!ok) unsent_ = {};
    } else {
      reading_ = false;
      ended_ = !ok;
      if (ok) replies_.emplace_back().Swap(&incoming_);
    }
  }

  grpc::CompletionQueue& events_;
  grpc::ClientContext context_;
  std::span<const grpc::ByteBuffer> unsent_;
  Mishap::Kind mishap_;  // Until it is due.
  const Clock::time_point due_;
  bool writing_ = false;  // Or starting, or finishing.
  bool reading_ = false;
  bool ended_ = false;
  grpc::ByteBuffer incoming_;
  Messages replies_;
};

}  // namespace

Connection::Connection(int port, bool narrow) : stub_(Dial(port, narrow)) {}

Reply Connection::Call(const std::string& method, const Messages& requests, const std::string& tag,
                       const Mishap& mishap) {
  return Exchange(events_, requests, tag, mishap).Run(stub_, method);
}

}  // namespace mxq::soak
