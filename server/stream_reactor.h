// StreamQuantize and StreamDequantize.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <type_traits>

#include "mxq/kernels/pipeline/stream_feeder.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/server/call.h"

namespace mxq::server {

// One read and one write are in flight at most. The next read waits until the pipeline has taken
// the last, and the pipeline waits for writes, so a slow client slows itself and nothing piles up.
template <typename Request, typename Response>
class StreamReactor final : public grpc::ServerBidiReactor<Request, Response>, public Call {
 public:
  StreamReactor(const Backend& backend, grpc::CallbackServerContext& context)
      : Call(backend, kQuantizes ? Method::kStreamQuantize : Method::kStreamDequantize, context) {}

  void OnReadDone(bool ok) override {
    reading_ = ok ? Reading::kArrived : Reading::kEnded;
    Wake();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) Cancel();
    writing_ = false;
    Wake();
  }

  void OnCancel() override { Cancel(); }
  void OnDone() override { Retire(); }

 private:
  static constexpr bool kQuantizes = std::is_same_v<Request, v1::StreamQuantizeRequest>;

  enum class Reading : uint8_t { kIdle, kPending, kArrived, kEnded, kClosed };

  bool Writing() const override { return writing_; }

  void SendStatus(const grpc::Status& status) override {
    output_.reset();
    this->Finish(status);
  }

  absl::Status Advance() override {
    MXQ_RETURN_IF_ERROR(Receive());
    return pipeline() != nullptr && !validate_only_ && !writing_ ? Send() : absl::OkStatus();
  }

  absl::Status Receive() {
    if (reading_ == Reading::kArrived) {
      reading_ = Reading::kIdle;
      MXQ_RETURN_IF_ERROR(RefuseUnknownFields(request_));
      MXQ_RETURN_IF_ERROR(feeder_ ? RefuseSecondSpec() : Begin());
      if (validate_only_) return absl::OkStatus();
      MXQ_RETURN_IF_ERROR(AcceptBytes());
    } else if (reading_ == Reading::kEnded) {
      reading_ = Reading::kClosed;
      if (!feeder_) return InvalidArgument("the stream ended before its spec");
      MXQ_RETURN_IF_ERROR(feeder_->Close());
    }
    if (feeder_) MXQ_RETURN_IF_ERROR(feeder_->Feed());
    if (reading_ == Reading::kIdle && (!feeder_ || feeder_->hungry())) {
      reading_ = Reading::kPending;
      this->StartRead(&request_);
    }
    return absl::OkStatus();
  }

  absl::Status Begin() {
    if (!request_.has_spec()) return InvalidArgument("the stream's first message has no spec");
    MXQ_ASSIGN_OR_RETURN(Plan plan, PlanOf(request_.spec()));
    const int64_t scratch_bytes = StreamFeeder::ScratchBytes(plan);
    MXQ_RETURN_IF_ERROR(StartPipeline(std::move(plan), scratch_bytes));
    feeder_.emplace(*pipeline());
    ToProto(pipeline()->plan(), *response_.mutable_header());
    Write();
    validate_only_ = request_.validate_only();
    if (validate_only_) Succeed();
    return absl::OkStatus();
  }

  absl::Status RefuseSecondSpec() const {
    if (!request_.has_spec() && !request_.validate_only()) return absl::OkStatus();
    return InvalidArgument("only a stream's first message may have a spec or validate_only");
  }

  absl::Status AcceptBytes() {
    const auto accept = [this](const std::string& first, const std::string& second) {
      CountInput(std::ssize(first) + std::ssize(second));
      return feeder_->Accept(BytesOf(first), BytesOf(second));
    };
    if constexpr (kQuantizes) {
      return accept(request_.values(), request_.activation_input());
    } else {
      return accept(request_.data(), request_.scales());
    }
  }

  absl::Status Send() {
    while (!output_ || output_->chunks.empty()) {
      MXQ_ASSIGN_OR_RETURN(output_, pipeline()->TakeOutput());
      if (output_) continue;
      // Only the end of the input shows that there was not too much of it.
      if (pipeline()->done() && reading_ == Reading::kClosed) Complete();
      return absl::OkStatus();
    }
    WriteChunk();
    return absl::OkStatus();
  }

  void WriteChunk() {
    Chunk& next = output_->chunks.front();
    const int64_t bytes = std::min(std::ssize(next.bytes), kChunkBytes);
    v1::Chunk& chunk = *response_.mutable_chunk();
    chunk.set_part(ToProto(next.part));
    chunk.set_offset(next.offset);
    chunk.mutable_content()->assign(reinterpret_cast<const char*>(next.bytes.data()), bytes);
    CountOutput(bytes);
    Write();

    next.offset += bytes;
    next.bytes = next.bytes.subspan(bytes);
    if (next.bytes.empty()) output_->chunks.erase(output_->chunks.begin());
    if (output_->chunks.empty()) output_.reset();
  }

  void Complete() {
    if constexpr (kQuantizes) {
      *response_.mutable_statistics() =
          ToProto(pipeline()->statistics(), pipeline()->plan().spec());
      Write();
    }
    Succeed();
  }

  void Write() {
    writing_ = true;
    this->StartWrite(&response_);
  }

  std::atomic<Reading> reading_ = Reading::kIdle;
  std::atomic<bool> writing_ = false;
  Request request_;
  Response response_;
  bool validate_only_ = false;
  std::optional<StreamFeeder> feeder_;
  std::optional<Pipeline::Output> output_;  // The slab that is being sent.
};

}  // namespace mxq::server
