#include "mxq/client/cpp/remote_matmul.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/client/cpp/retries.h"
#include "mxq/client/cpp/slices.h"
#include "mxq/kernels/plan/matmul_cutter.h"
#include "mxq/kernels/plan/operand.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"

namespace mxq {
namespace {

// Well within Limits.max_request_bytes and Limits.max_unary_response_bytes.
constexpr int64_t kMaxInlineInputBytes = 8 << 20;
constexpr int64_t kMaxInlineReplyBytes = 3 << 20;
constexpr int64_t kHeaderBytesPerGroup = 48;  // At most: two row counts and four offsets.

// More than a store loses by aligning five tensors.
constexpr int64_t kStoreSlackBytes = 4096;

// All that a killed client's tensors last. It runs only between a piece's calls, which share a tag.
constexpr int64_t kScratchTtlSeconds = 10;

int FieldOf(MatmulInput input) { return MatmulMessages::kInputFields[static_cast<size_t>(input)]; }

// The inputs that are neither on the server already, nor few enough for a request.
int64_t ScratchInputBytes(const MatmulPlan& plan, const Residence& residence) {
  int64_t bytes = 0;
  for (const MatmulInput input : plan.inputs()) {
    if (residence.inputs[input].empty()) bytes += OperandOf(plan, input).bytes();
  }
  return bytes > kMaxInlineInputBytes ? bytes : 0;
}

// Likewise of the product.
int64_t ScratchProductBytes(const MatmulPlan& plan, const Residence& residence) {
  const int64_t header_bytes = std::ssize(plan.a().groups()) * kHeaderBytesPerGroup;
  const bool fits = plan.product_bytes() <= kMaxInlineReplyBytes - header_bytes;
  return fits || residence.keeps_product ? 0 : plan.product_bytes();
}

// What `plan` takes of a server's memory for resident tensors, until it is done.
int64_t ScratchBytes(const MatmulPlan& plan, const Residence& residence = {}) {
  const int64_t bytes = ScratchInputBytes(plan, residence) + ScratchProductBytes(plan, residence);
  return bytes > 0 ? bytes + kStoreSlackBytes : 0;
}

// One piece on one server. Its scratch tensors go when it does.
class PieceCall {
 public:
  PieceCall(const std::shared_ptr<Connection>& connection, const MatmulWork& work,
            const MatmulPiece& piece, const CallOptions& options, Residence residence = {})
      : connection_(*connection),
        residence_(std::move(residence)),
        tag_(ScratchBytes(piece.plan, residence_) > 0 ? RandomName() : ""),
        tensors_(connection, tag_),
        work_(work),
        piece_(piece),
        options_(options) {}
  PieceCall(const PieceCall&) = delete;
  PieceCall& operator=(const PieceCall&) = delete;

  ~PieceCall() {
    if (!tag_.empty()) connection_.DeleteTagged(tag_, options_);
  }

  absl::Status Run(const std::string& product_tag = "") {
    const absl::Status status = Multiply(residence_.keeps_product ? product_tag : tag_);
    // A piece's own tensors are gone if the server has restarted, or this process was paused.
    const bool lost_scratch =
        absl::IsNotFound(status) && !callback_failed_ && !NamesResidentInput(status);
    return lost_scratch ? AsSetback(status) : status;
  }

  const std::string& product_name() const { return product_name_; }

 private:
  const MatmulPlan& plan() const { return piece_.plan; }

  bool NamesResidentInput(const absl::Status& status) const {
    return std::ranges::any_of(plan().inputs(), [&](MatmulInput input) {
      const std::string& name = residence_.inputs[input];
      return !name.empty() && absl::StrContains(status.message(), name);
    });
  }

  absl::Status Multiply(const std::string& product_tag) {
    ToProto(plan(), *request_.mutable_spec());
    MXQ_RETURN_IF_ERROR(NameInputs());
    const bool reads_product = ScratchProductBytes(plan(), residence_) > 0;
    if (reads_product || residence_.keeps_product) {
      request_.set_keep_resident(true);
      request_.set_ttl_seconds(reads_product ? kScratchTtlSeconds : residence_.ttl_seconds);
    }
    const Conversation conversation = {
        .next_request = [this](const auto& /*loan*/) { return EncodeRequest(); },
        .on_response = std::bind_front(&PieceCall::OnResponse, this),
        .tag = product_tag};
    MXQ_RETURN_IF_ERROR(
        connection_.Call(QuantizationMethod(MatmulMessages::kName), conversation, options_));
    if (!answered_) return BadReply(connection_.server(), "the reply has no product");
    if (!reads_product) return absl::OkStatus();
    return tensors_.Read(product_name_, /*offset=*/0, plan().product_bytes(),
                         std::bind_front(&PieceCall::Take, this), options_);
  }

  // Names those that are resident in the request, once it has written any that have to be.
  absl::Status NameInputs() {
    const bool writes = ScratchInputBytes(plan(), residence_) > 0;
    Placement placement = {residence_.device, kScratchTtlSeconds};
    for (const MatmulInput input : plan().inputs()) {
      std::string name = residence_.inputs[input];
      if (name.empty() && writes) {
        MXQ_ASSIGN_OR_RETURN(
            const TensorInfo tensor,
            tensors_.Write(OperandOf(plan(), input).bytes(),
                           std::bind_front(&PieceCall::Fill, this, input), placement, options_));
        name = tensor.name;
        placement.device = tensor.device;
      }
      if (!name.empty()) MutableOperandAt(request_, FieldOf(input)).set_tensor(name);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Conversation::Request> EncodeRequest() {
    PayloadWriter request(request_);
    for (const MatmulInput input : plan().inputs()) {
      if (OperandAt(request_, FieldOf(input)).has_tensor()) continue;
      const auto fill = std::bind_front(&PieceCall::Fill, this, input, /*offset=*/0);
      MXQ_ASSIGN_OR_RETURN(grpc::Slice content, FillSlice(OperandOf(plan(), input).bytes(), fill));
      AddInlineOperand(FieldOf(input), std::move(content), request);
    }
    return Conversation::Request{request.Finish()};
  }

  absl::Status OnResponse(grpc::ByteBuffer& message) {
    v1::MatmulResponse response;
    MXQ_ASSIGN_OR_RETURN(const Payloads payloads,
                         ParseResponse(connection_.server(), message, response));
    answered_ = true;
    if (request_.keep_resident()) {
      answered_ = response.product().has_tensor();
      product_name_ = response.product().tensor();
      return absl::OkStatus();
    }
    Rope product = payloads.Of(response.product().content());
    if (product.size() != plan().product_bytes()) {
      return BadReply(connection_.server(), "the reply has %d bytes of a product of %d",
                      product.size(), plan().product_bytes());
    }
    return HandOver(std::move(product), /*offset=*/0, std::bind_front(&PieceCall::Take, this));
  }

  absl::Status Fill(MatmulInput input, int64_t offset, std::span<std::byte> into) {
    return Noted(work_.source(input, piece_.offsets[input] + offset, into));
  }

  absl::Status Take(int64_t offset, std::span<const std::byte> bytes) {
    return Noted(work_.sink(piece_.product_offset + offset, bytes));
  }

  absl::Status Noted(absl::Status of_callback) {
    callback_failed_ |= !of_callback.ok();
    return of_callback;
  }

  Connection& connection_;
  const Residence residence_;
  const std::string tag_;
  const TensorClient tensors_;
  const MatmulWork& work_;
  const MatmulPiece& piece_;
  const CallOptions& options_;
  v1::MatmulRequest request_;
  std::string product_name_;
  bool answered_ = false;
  bool callback_failed_ = false;
};

absl::StatusOr<MatmulPiece> CutToFit(Connection& connection, MatmulCutter& cutter,
                                     const CallOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const ServerInfo info, connection.GetInfo(options));
  int64_t store_bytes = 0;
  for (const DeviceInfo& device : info.devices) {
    store_bytes = std::max(store_bytes, device.resident_limit_bytes);
  }
  MatmulPiece piece = cutter.Next(std::max(store_bytes - kStoreSlackBytes, kMaxInlineReplyBytes));
  const int64_t needed_bytes = ScratchBytes(piece.plan);
  if (needed_bytes <= store_bytes) return piece;
  return FromServer(
      connection.server(),
      absl::FailedPreconditionError(absl::StrFormat(
          "one group of this matmul needs %d bytes of resident tensors at once, but there are only "
          "%d; start the server with --resident-mib %d or more",
          needed_bytes, store_bytes, CeilDiv(needed_bytes, int64_t{1} << 20))));
}

}  // namespace

absl::Status MultiplyOn(Fleet& fleet, const MatmulWork& work) {
  const CallOptions options = fleet.dialing().Limit(work.options);
  const bool all_inline = ScratchBytes(work.plan) == 0;
  MatmulCutter cutter(work.plan);
  const Attempt next_piece = [&](const std::shared_ptr<Connection>& connection) {
    MatmulCutter after = cutter;
    MXQ_ASSIGN_OR_RETURN(const MatmulPiece piece,
                         all_inline ? after.Next(/*room=*/std::numeric_limits<int64_t>::max())
                                    : CutToFit(*connection, after, options));
    MXQ_RETURN_IF_ERROR(PieceCall(connection, work, piece, options).Run());
    cutter = after;
    return absl::OkStatus();
  };
  while (!cutter.done()) MXQ_RETURN_IF_ERROR(Retry(fleet, next_piece, options));
  return absl::OkStatus();
}

absl::StatusOr<std::string> MultiplyWhole(const std::shared_ptr<Connection>& connection,
                                          const MatmulWork& work, const Residence& residence,
                                          const std::string& product_tag) {
  const MatmulPiece whole = {work.plan};
  PieceCall call(connection, work, whole, work.options, residence);
  MXQ_RETURN_IF_ERROR(call.Run(product_tag));
  return call.product_name();
}

}  // namespace mxq
