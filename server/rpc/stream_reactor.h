// StreamQuantize and StreamDequantize.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/engine/stream_feeder.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/request.h"

namespace mxq::server {

// One read and one write are in flight at most. The next read waits until the pipeline has taken
// the last, and the pipeline waits for writes, so a slow client slows itself and nothing piles up.
// Bytes are copied once, from gRPC's slices into staging; replies point into staging.
template <typename Messages>
class StreamReactor final : public Call {
 public:
  StreamReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context)
      : Call(backend, method, context) {}

 private:
  using Response = typename Messages::StreamResponse;

  absl::Status Advance() override {
    if (!plan_) MXQ_RETURN_IF_ERROR(AwaitSpec());
    if (!admitted()) return absl::OkStatus();
    MXQ_RETURN_IF_ERROR(pipeline_ ? Feed() : StartPipeline());
    return writing() ? absl::OkStatus() : Send();
  }

  bool AwaitsDevice() const override { return pipeline_ && pipeline_->computing(); }

  void CleanUp() override {
    if (pipeline_) CountWork(pipeline_->seconds(), pipeline_->statistics());
    output_.reset();
    feeder_.reset();
    pipeline_.reset();
  }

  absl::Status AwaitSpec() {
    MXQ_ASSIGN_OR_RETURN(const bool arrived, ReceiveFirst(last_, "spec"));
    if (!arrived) return absl::OkStatus();

    const auto& first = last_.fields;
    if (!first.has_spec()) return InvalidArgument("the stream's first message has no spec");
    MXQ_ASSIGN_OR_RETURN(plan_, PlanOf(first.spec()));
    if (first.validate_only()) {
      WriteHeader(/*window_bytes=*/0);
      Succeed();
      return absl::OkStatus();
    }
    CountAs(plan_->encoding().format);
    TakeDevice(DevicePool::kLeastLoaded, plan_->total_bytes());
    layout_ = Pipeline::LayOut(engine(), *plan_, StreamFeeder::ScratchBytes(*plan_));
    return QueueForStaging(layout_.bytes());
  }

  absl::Status StartPipeline() {
    pipeline_ = std::make_shared<Pipeline>(engine(), *plan_, layout_, staging(), Waker());
    feeder_.emplace(*pipeline_);
    MXQ_RETURN_IF_ERROR(AcceptBytes());
    // Intake blames the last read to begin, so this one begins before the client can start another.
    MXQ_RETURN_IF_ERROR(Feed());
    WriteHeader(pipeline_->window_bytes());
    return absl::OkStatus();
  }

  void WriteHeader(int64_t window_bytes) {
    Response response;
    ToProto(*plan_, *response.mutable_header());
    response.mutable_header()->set_window_bytes(window_bytes);
    Write(Encode(response));
  }

  absl::Status Feed() {
    MXQ_ASSIGN_OR_RETURN(const bool arrived, Receive(last_));
    if (arrived) {
      if (last_.fields.has_spec() || last_.fields.validate_only()) {
        return InvalidArgument("only a stream's first message may have a spec or validate_only");
      }
      MXQ_RETURN_IF_ERROR(AcceptBytes());
    }
    MXQ_RETURN_IF_ERROR(feeder_->Feed());
    if (feeder_->hungry()) ReadNext(last_);
    closed_ = input_ended();
    return closed_ ? feeder_->Close() : absl::OkStatus();
  }

  absl::Status AcceptBytes() {
    PerPart<Rope> inputs;
    const AnyPlan plan = *plan_;
    for (size_t slot = 0; slot < Messages::kStreamFields.size(); ++slot) {
      const int field = Messages::kStreamFields[slot];
      Rope bytes = last_.payloads.Of(TicketAt(last_.fields, field));
      if (bytes.empty()) continue;
      const auto input = std::ranges::find(plan.inputs(), slot, &Operand::slot);
      if (input == plan.inputs().end()) return UnreadInput(last_.fields, field);
      CountInput(bytes.size());
      inputs[input->part] = std::move(bytes);
    }
    return feeder_->Accept(std::move(inputs));
  }

  absl::Status Send() {
    while (!output_ || output_->chunks.empty()) {
      MXQ_ASSIGN_OR_RETURN(output_, pipeline_->TakeOutput());
      if (output_) continue;
      // Only the end of the input shows that there was not too much of it.
      if (pipeline_->done() && closed_) Complete();
      return absl::OkStatus();
    }
    WriteChunk();
    return absl::OkStatus();
  }

  void WriteChunk() {
    Chunk& next = output_->chunks.front();
    const auto bytes = next.bytes.first(std::min(std::ssize(next.bytes), kChunkBytes));
    v1::Chunk place;
    place.set_part(ToProto(next.part));
    place.set_offset(next.offset);
    PayloadWriter chunk(place);
    chunk.AddBytes(v1::Chunk::kContentFieldNumber, Lend(bytes, output_->hold));
    CountOutput(std::ssize(bytes));
    Write(PayloadWriter().AddMessage(Response::kChunkFieldNumber, chunk).Finish());

    next.offset += std::ssize(bytes);
    next.bytes = next.bytes.subspan(bytes.size());
    if (next.bytes.empty()) output_->chunks.erase(output_->chunks.begin());
    if (output_->chunks.empty()) output_.reset();
  }

  void Complete() {
    if constexpr (HasStatistics<Messages>) {
      Response response;
      *response.mutable_statistics() = ToProto(pipeline_->statistics(), plan_->spec());
      Write(Encode(response));
    }
    Succeed();
  }

  Request<typename Messages::StreamRequest> last_;
  bool closed_ = false;  // The input has ended, and was checked.
  std::optional<Plan> plan_;
  Pipeline::Layout layout_ = {};
  std::shared_ptr<Pipeline> pipeline_;
  std::optional<StreamFeeder> feeder_;
  std::optional<Pipeline::Output> output_;  // The slab that is being sent.
};

}  // namespace mxq::server
