#include "mxq/client/cpp/share_call.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/client/cpp/slices.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"

namespace mxq {
namespace {

// Above this, a stream wins by overlapping its steps. The header grows with the groups.
constexpr int64_t kMaxUnaryBytes = 3 << 20;
constexpr size_t kMaxUnaryGroups = 4096;

// A thread that sleeps for so short a call's reply takes about as long again to wake.
constexpr int64_t kTinyCallBytes = 64 << 10;
constexpr std::chrono::microseconds kTinyCallSpin{300};

// How far column weights run ahead, and dequantize's scales: those of this many bytes of input and
// output. With one of the server's slabs, it must be within Limits.max_scales_ahead_bytes.
constexpr int64_t kScalesStep = 16 << 20;

// A share's inputs, each read once from its start.
class Inputs {
 public:
  Inputs(const Work& work, const Slab& share) : work_(work), share_(share) {}

  int64_t taken(Part part) const { return taken_[part]; }

  bool done() const {
    return std::ranges::all_of(share_.plan.inputs(), [this](Part part) {
      return taken_[part] == share_.plan.bytes(part);
    });
  }

  absl::StatusOr<grpc::Slice> Take(Part part, int64_t bytes, const Loan& loan) {
    const int64_t offset = share_.extents[part].offset + taken_[part];
    taken_[part] += bytes;
    if (bytes == 0) return grpc::Slice();
    if (work_.inputs != nullptr && !(*work_.inputs)[part].empty())
      return Lend((*work_.inputs)[part].subspan(offset, bytes), loan);
    return FillSlice(bytes, [&](auto into) { return work_.source(part, offset, into); });
  }

 private:
  const Work& work_;
  const Slab& share_;
  PerPart<int64_t> taken_;
};

// A sink may write where it is told to, so it is told only what the plan allows.
class Outputs {
 public:
  Outputs(const Work& work, const Slab& share, const std::string& server)
      : work_(work), share_(share), server_(server) {
    if (share.plan.operation() == Operation::kDequantize) statistics_.emplace();
  }

  int64_t received(Part part) const { return received_[part]; }

  absl::Status Deliver(Part part, int64_t offset, Rope bytes) {
    if (std::ranges::count(share_.plan.outputs(), part) == 0 || offset != received_[part] ||
        bytes.size() > share_.plan.bytes(part) - offset) {
      return BadReply(server_, "unexpected chunk of %s: %d bytes at offset %d", NameOf(part),
                      bytes.size(), offset);
    }
    received_[part] += bytes.size();
    return HandOver(std::move(bytes), share_.extents[part].offset + offset,
                    std::bind_front(std::cref(work_.sink), part));
  }

  template <typename Response>
  void NoteStatistics(const Response& response) {
    if constexpr (requires { response.statistics(); }) {
      if (response.has_statistics()) statistics_ = FromProto(response.statistics());
    }
  }

  absl::StatusOr<Statistics> Complete() const {
    for (const Part part : share_.plan.outputs()) {
      if (received_[part] == share_.plan.bytes(part)) continue;
      return BadReply(server_, "the reply has %d of the %d bytes of %s", received_[part],
                      share_.plan.bytes(part), NameOf(part));
    }
    if (!statistics_) return BadReply(server_, "the reply has no statistics");
    return *statistics_;
  }

 private:
  const Work& work_;
  const Slab& share_;
  const std::string& server_;
  PerPart<int64_t> received_;
  std::optional<Statistics> statistics_;
};

template <typename Request>
PayloadWriter WithSpec(const Plan& plan) {
  Request request;
  ToProto(plan, *request.mutable_spec());
  return PayloadWriter(request);
}

template <typename Messages>
class ShareCall {
 public:
  ShareCall(Connection& connection, const Work& work, const Slab& share)
      : connection_(connection),
        plan_(share.plan),
        inputs_(work, share),
        outputs_(work, share, connection.server()) {}

  absl::StatusOr<Statistics> Run(const CallOptions& options) {
    const bool unary = plan_.total_bytes() <= kMaxUnaryBytes &&
                       plan_.encoding().group_rows.size() <= kMaxUnaryGroups;
    const Conversation conversation = {
        std::bind_front(unary ? &ShareCall::WholeRequest : &ShareCall::NextRequest, this),
        std::bind_front(unary ? &ShareCall::OnWholeResponse : &ShareCall::OnResponse, this),
        std::bind_front(&ShareCall::MaySend, this),
        plan_.total_bytes() <= kTinyCallBytes ? kTinyCallSpin : std::chrono::microseconds()};
    const std::string method = std::string(unary ? "" : "Stream") + Messages::kName;
    MXQ_RETURN_IF_ERROR(connection_.Call(QuantizationMethod(method), conversation, options));
    return outputs_.Complete();
  }

 private:
  using Request = typename Messages::Request;
  using StreamRequest = typename Messages::StreamRequest;

  absl::StatusOr<Conversation::Request> WholeRequest(const Loan& loan) {
    PayloadWriter request = WithSpec<Request>(plan_);
    for (const Part part : plan_.inputs()) {
      MXQ_ASSIGN_OR_RETURN(grpc::Slice content, inputs_.Take(part, plan_.bytes(part), loan));
      AddInlineOperand(Messages::kInputFields[OperandOf(plan_, part).slot], std::move(content),
                       request);
    }
    return Conversation::Request{request.Finish()};
  }

  absl::Status OnWholeResponse(grpc::ByteBuffer& message) {
    typename Messages::Response response;
    MXQ_ASSIGN_OR_RETURN(const Payloads payloads,
                         ParseResponse(connection_.server(), message, response));
    outputs_.NoteStatistics(response);
    for (const Part part : plan_.outputs()) {
      const v1::Operand& output = OperandAt(response, OutputField<Messages>(part));
      MXQ_RETURN_IF_ERROR(outputs_.Deliver(part, 0, payloads.Of(output.content())));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Conversation::Request> NextRequest(const Loan& loan) {
    PayloadWriter request =
        std::exchange(spec_sent_, true) ? PayloadWriter() : WithSpec<StreamRequest>(plan_);
    const PerPart<int64_t> ends = NextEnds();
    for (const Part part : plan_.inputs()) {
      const int64_t bytes = std::min(ends[part] - inputs_.taken(part), kChunkBytes);
      MXQ_ASSIGN_OR_RETURN(grpc::Slice content, inputs_.Take(part, bytes, loan));
      request.AddBytes(Messages::kStreamFields[OperandOf(plan_, part).slot], std::move(content));
    }
    return Conversation::Request{request.Finish(), inputs_.done()};
  }

  // Bytes that the server has no room for would grow its buffers, and be cold when they are used.
  bool MaySend() const {
    if (!window_bytes_) return false;  // The call is still queued.
    const Part input = plan_.inputs().front();
    const Part output = plan_.outputs().front();
    const auto answered =
        static_cast<int64_t>(static_cast<double>(plan_.bytes(input)) * outputs_.received(output) /
                             std::max<int64_t>(plan_.bytes(output), 1));
    return *window_bytes_ <= 0 || inputs_.taken(input) - answered < *window_bytes_;
  }

  // How far the next request may go in each input. Quantize's keep step. Dequantize's go slab by
  // slab, the scales just ahead of their data.
  PerPart<int64_t> NextEnds() {
    const Part first = plan_.inputs().front();
    PerPart<int64_t> ends;
    for (const Part part : {Part::kGroups, Part::kTensorScales}) ends[part] = plan_.bytes(part);
    if (plan_.operation() == Operation::kQuantize) return BehindWeights(InStep(ends));
    const Part second = plan_.inputs()[1];
    if (!cutter_) cutter_.emplace(plan_, kScalesStep);
    const auto all_sent = [this](Part part) { return inputs_.taken(part) == slab_[part].end(); };
    if (all_sent(first) && all_sent(second) && !cutter_->done()) slab_ = cutter_->Next().extents;
    ends[first] = all_sent(second) ? slab_[first].end() : inputs_.taken(first);
    // Rows of no values may have scales, and are in no slab.
    ends[second] = cutter_->done() ? plan_.bytes(second) : slab_[second].end();
    return ends;
  }

  // A request has no more than a chunk of the largest input, and the weights of the rows that it
  // ends.
  PerPart<int64_t> InStep(PerPart<int64_t> ends) const {
    const int64_t values = plan_.bytes(Part::kValues);
    const int64_t times = plan_.bytes(Part::kActivationInput) > values ? 2 : 1;
    const int64_t end = std::min(values, inputs_.taken(Part::kValues) + kChunkBytes / times);
    ends[Part::kValues] = end;
    ends[Part::kActivationInput] = end * times;
    const int64_t rows = values > 0 ? end / (values / plan_.rows()) : plan_.rows();
    ends[Part::kRowWeights] = plan_.GroupBytes(Part::kRowWeights, rows);
    return ends;
  }

  // A group's values wait for its column weights.
  PerPart<int64_t> BehindWeights(PerPart<int64_t> ends) {
    constexpr Part kWeights = Part::kColumnWeights;
    if (plan_.bytes(kWeights) == 0) return ends;
    if (group_starts_.empty()) group_starts_ = plan_.GroupOffsets(Part::kValues);
    const int64_t each = plan_.GroupBytes(kWeights, /*rows=*/0);
    const int64_t with_weights = inputs_.taken(kWeights) / each;
    const int64_t with_values =
        std::ranges::upper_bound(group_starts_, inputs_.taken(Part::kValues)) -
        group_starts_.begin() - 1;
    ends[kWeights] =
        std::min(plan_.bytes(kWeights), std::min(with_weights, with_values) * each + kScalesStep);
    ends[Part::kValues] = std::min(ends[Part::kValues], group_starts_[with_weights]);
    return ends;
  }

  absl::Status OnResponse(grpc::ByteBuffer& message) {
    typename Messages::StreamResponse response;
    MXQ_ASSIGN_OR_RETURN(const Payloads payloads,
                         ParseResponse(connection_.server(), message, response));
    outputs_.NoteStatistics(response);
    if (response.has_header()) window_bytes_ = response.header().window_bytes();
    if (!response.has_chunk()) return absl::OkStatus();
    const v1::Chunk& chunk = response.chunk();
    const absl::StatusOr<Part> part = FromProto(chunk.part());
    if (!part.ok()) return BadReply(connection_.server(), "%s", part.status().message());
    return outputs_.Deliver(*part, chunk.offset(), payloads.Of(chunk.content()));
  }

  Connection& connection_;
  const Plan& plan_;
  Inputs inputs_;
  Outputs outputs_;
  bool spec_sent_ = false;
  std::optional<int64_t> window_bytes_;  // From the header.
  std::optional<SlabCutter> cutter_;
  PerPart<Extent> slab_;               // Of the one that is being sent.
  std::vector<int64_t> group_starts_;  // In the values.
};

}  // namespace

absl::StatusOr<Statistics> RunShare(Connection& connection, const Work& work, const Slab& share,
                                    const CallOptions& options) {
  return share.plan.operation() == Operation::kQuantize
             ? ShareCall<QuantizeMessages>(connection, work, share).Run(options)
             : ShareCall<DequantizeMessages>(connection, work, share).Run(options);
}

}  // namespace mxq
