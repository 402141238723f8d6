#include "mxq/client/cpp/tensor_client.h"

#include <algorithm>
#include <utility>

#include "mxq/base/random_name.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/connection.h"
#include "mxq/client/cpp/remote_matmul.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/client/cpp/slices.h"
#include "mxq/kernels/plan/any_plan.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"

namespace mxq {
namespace {

// A GPU takes less than this for 2 GiB.
constexpr std::chrono::microseconds kKernelSpin{1500};

template <typename Messages>
absl::StatusOr<ResidentOutputs> RunResident(Connection& connection, std::string tag,
                                            const auto& plan, const auto& inputs,
                                            int64_t ttl_seconds, const CallOptions& options) {
  typename Messages::Request request;
  ToProto(plan, *request.mutable_spec());
  request.set_keep_resident(true);
  request.set_ttl_seconds(ttl_seconds);
  for (const auto key : plan.inputs()) {
    MutableOperandAt(request, Messages::kInputFields[OperandOf(plan, key).slot])
        .set_tensor(inputs[key]);
  }
  typename Messages::Response response;
  MXQ_RETURN_IF_ERROR(connection.Ask(QuantizationMethod(Messages::kName), request, response,
                                     options, kKernelSpin, std::move(tag)));
  ResidentOutputs outputs;
  for (const AnyPlan any = plan; const Operand& output : any.outputs()) {
    outputs.names[output.part] = OperandAt(response, OutputField<Messages>(output.part)).tensor();
  }
  if constexpr (HasStatistics<Messages>) outputs.statistics = FromProto(response.statistics());
  return outputs;
}

// `slice(offset, count, loan)` gives each message's bytes.
template <typename Slicer>
absl::StatusOr<TensorInfo> Upload(Connection& connection, const std::string& tag,
                                  int64_t size_bytes, const Slicer& slice,
                                  const Placement& placement, const CallOptions& options) {
  if (size_bytes < 0) return InvalidArgument("size_bytes is %d; expected 0 or more", size_bytes);
  v1::WriteTensorRequest fields;
  fields.mutable_allocation()->set_size_bytes(size_bytes);
  fields.mutable_allocation()->set_device(placement.device);
  fields.mutable_allocation()->set_ttl_seconds(placement.ttl_seconds);
  int64_t sent = 0;
  const auto next_request = [&](const Loan& loan) -> absl::StatusOr<Conversation::Request> {
    const int64_t count = std::min(size_bytes - sent, kChunkBytes);
    MXQ_ASSIGN_OR_RETURN(grpc::Slice content, slice(sent, count, loan));
    sent += count;
    PayloadWriter request(std::exchange(fields, {}));
    request.AddBytes(v1::WriteTensorRequest::kContentFieldNumber, std::move(content));
    return Conversation::Request{request.Finish(), sent == size_bytes};
  };
  v1::WriteTensorResponse response;
  const auto on_response = [&](grpc::ByteBuffer& message) {
    return ParseResponse(connection.server(), message, response).status();
  };
  MXQ_RETURN_IF_ERROR(connection.Call(
      TensorMethod("WriteTensor"),
      {.next_request = next_request, .on_response = on_response, .tag = tag}, options));
  return FromProto(response.tensor());
}

}  // namespace

TensorClient::TensorClient(std::shared_ptr<Connection> connection, std::string tag)
    : connection_(std::move(connection)), tag_(std::move(tag)) {}

std::string TensorClient::TagForCall() const { return tag_.empty() ? RandomName() : tag_; }

absl::StatusOr<TensorInfo> TensorClient::Write(std::span<const std::byte> bytes,
                                               const Placement& placement,
                                               const CallOptions& options) const {
  const auto slice = [&](int64_t offset, int64_t count, const Loan& loan) {
    return absl::StatusOr<grpc::Slice>(Lend(bytes.subspan(offset, count), loan));
  };
  return Upload(*connection_, TagForCall(), std::ssize(bytes), slice, placement, options);
}

absl::StatusOr<TensorInfo> TensorClient::Write(int64_t size_bytes, const Filler& fill,
                                               const Placement& placement,
                                               const CallOptions& options) const {
  const auto slice = [&](int64_t offset, int64_t count, const Loan& /*loan*/) {
    return FillSlice(count, [&](std::span<std::byte> into) { return fill(offset, into); });
  };
  return Upload(*connection_, TagForCall(), size_bytes, slice, placement, options);
}

absl::Status TensorClient::Read(const std::string& name, int64_t offset, std::span<std::byte> into,
                                const CallOptions& options) const {
  const Taker take = [&](int64_t at, std::span<const std::byte> bytes) {
    CopyBytes(bytes, into.data() + (at - offset));
    return absl::OkStatus();
  };
  return Read(name, offset, std::ssize(into), take, options);
}

absl::Status TensorClient::Read(const std::string& name, int64_t offset, int64_t size_bytes,
                                const Taker& take, const CallOptions& options) const {
  v1::ReadTensorRequest request;
  request.set_name(name);
  request.set_offset(offset);
  request.set_size_bytes(size_bytes);
  const std::string& server = connection_->server();
  const auto ask = [&](const auto& /*loan*/) { return Conversation::Request{Encode(request)}; };
  const auto on_response = [&](grpc::ByteBuffer& message) -> absl::Status {
    v1::ReadTensorResponse response;
    MXQ_ASSIGN_OR_RETURN(const Payloads payloads, ParseResponse(server, message, response));
    Rope content = payloads.Of(response.content());
    const int64_t bytes = content.size();
    if (response.offset() != offset || bytes > size_bytes) {
      return BadReply(server, "unexpected chunk: %d bytes at offset %d", bytes, response.offset());
    }
    size_bytes -= bytes;
    return HandOver(std::move(content), std::exchange(offset, offset + bytes), take);
  };
  MXQ_RETURN_IF_ERROR(connection_->Call(TensorMethod("ReadTensor"), {ask, on_response}, options));
  return size_bytes == 0 ? absl::OkStatus()
                         : BadReply(server, "the reply lacks %d bytes", size_bytes);
}

absl::StatusOr<TensorInfo> TensorClient::Get(const std::string& name,
                                             const CallOptions& options) const {
  v1::GetTensorRequest request;
  request.set_name(name);
  v1::GetTensorResponse response;
  MXQ_RETURN_IF_ERROR(connection_->Ask(TensorMethod("GetTensor"), request, response, options));
  return FromProto(response.tensor());
}

absl::Status TensorClient::Delete(const std::string& name, const CallOptions& options) const {
  v1::DeleteTensorRequest request;
  request.set_name(name);
  v1::DeleteTensorResponse response;
  return connection_->Ask(TensorMethod("DeleteTensor"), request, response, options);
}

absl::StatusOr<ResidentOutputs> TensorClient::Run(const Plan& plan,
                                                  const PerPart<std::string>& inputs,
                                                  int64_t ttl_seconds,
                                                  const CallOptions& options) const {
  return plan.operation() == Operation::kQuantize
             ? RunResident<QuantizeMessages>(*connection_, TagForCall(), plan, inputs, ttl_seconds,
                                             options)
             : RunResident<DequantizeMessages>(*connection_, TagForCall(), plan, inputs,
                                               ttl_seconds, options);
}

absl::StatusOr<std::string> TensorClient::Run(const MatmulPlan& plan,
                                              const PerMatmulInput<std::string>& inputs,
                                              int64_t ttl_seconds,
                                              const CallOptions& options) const {
  MXQ_ASSIGN_OR_RETURN(
      const ResidentOutputs outputs,
      RunResident<MatmulMessages>(*connection_, TagForCall(), plan, inputs, ttl_seconds, options));
  return outputs.names[Part::kValues];
}

absl::StatusOr<std::string> TensorClient::Run(const MatmulPlan& plan, const Residence& residence,
                                              const MatmulSource& source, const ProductSink& sink,
                                              const CallOptions& options) const {
  return MultiplyWhole(connection_, {plan, source, sink, options}, residence, TagForCall());
}

const std::string& TensorClient::server() const { return connection_->server(); }

void TensorClient::Abandon() const { connection_->DeleteTaggedLater(tag_); }

}  // namespace mxq
