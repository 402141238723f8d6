#include "mxq/client/cpp/tensor_client.h"

#include <algorithm>
#include <utility>

#include "mxq/client/cpp/connection.h"
#include "mxq/client/cpp/responses.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"

namespace mxq {
namespace {

// A GPU takes less than this for 2 GiB.
constexpr std::chrono::microseconds kKernelSpin{1500};

std::string TensorMethod(const std::string& name) { return "/mxq.v1.TensorService/" + name; }

template <typename Messages>
absl::StatusOr<ResidentOutputs> RunResident(Connection& connection, const Plan& plan,
                                            const PerPart<std::string>& inputs, int64_t ttl_seconds,
                                            const CallOptions& options) {
  typename Messages::Request request;
  ToProto(plan, *request.mutable_spec());
  request.set_keep_resident(true);
  request.set_ttl_seconds(ttl_seconds);
  for (const Part part : plan.inputs()) MutableOperand(request, part).set_tensor(inputs[part]);
  typename Messages::Response response;
  MXQ_RETURN_IF_ERROR(
      connection.Ask(QuantizationMethod(Messages::kName), request, response, options, kKernelSpin));
  ResidentOutputs outputs;
  for (const Part part : plan.outputs()) outputs.names[part] = OperandOf(response, part).tensor();
  if constexpr (Messages::kHasStatistics) outputs.statistics = FromProto(response.statistics());
  return outputs;
}

}  // namespace

TensorClient::TensorClient(std::shared_ptr<Connection> connection)
    : connection_(std::move(connection)) {}

absl::StatusOr<TensorInfo> TensorClient::Write(std::span<const std::byte> bytes,
                                               const Placement& placement,
                                               const CallOptions& options) const {
  v1::WriteTensorRequest fields;
  fields.mutable_allocation()->set_size_bytes(std::ssize(bytes));
  fields.mutable_allocation()->set_device(placement.device);
  fields.mutable_allocation()->set_ttl_seconds(placement.ttl_seconds);
  const auto next_request = [&](const std::shared_ptr<const void>& loan) {
    const auto content = bytes.first(std::min(std::ssize(bytes), kChunkBytes));
    bytes = bytes.subspan(content.size());
    PayloadWriter request(std::exchange(fields, {}));
    request.AddBytes(v1::WriteTensorRequest::kContentFieldNumber, Lend(content, loan));
    return Conversation::Request{request.Finish(), bytes.empty()};
  };
  v1::WriteTensorResponse response;
  const auto on_response = [&](grpc::ByteBuffer& message) {
    return ParseResponse(connection_->server(), message, response).status();
  };
  MXQ_RETURN_IF_ERROR(
      connection_->Call(TensorMethod("WriteTensor"), {next_request, on_response}, options));
  return FromProto(response.tensor());
}

absl::Status TensorClient::Read(const std::string& name, int64_t offset, std::span<std::byte> into,
                                const CallOptions& options) const {
  v1::ReadTensorRequest request;
  request.set_name(name);
  request.set_offset(offset);
  request.set_size_bytes(std::ssize(into));
  const std::string& server = connection_->server();
  const auto ask = [&](const auto& /*loan*/) { return Conversation::Request{Encode(request)}; };
  const auto on_response = [&](grpc::ByteBuffer& message) -> absl::Status {
    v1::ReadTensorResponse response;
    MXQ_ASSIGN_OR_RETURN(const Payloads payloads, ParseResponse(server, message, response));
    Rope content = payloads.Of(response.content());
    const int64_t bytes = content.size();
    if (response.offset() != offset || bytes > std::ssize(into)) {
      return BadReply(server, "unexpected chunk: %d bytes at offset %d", bytes, response.offset());
    }
    content.TakeInto(into.first(bytes));
    into = into.subspan(bytes);
    offset += bytes;
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(connection_->Call(TensorMethod("ReadTensor"), {ask, on_response}, options));
  return into.empty() ? absl::OkStatus()
                      : BadReply(server, "the reply lacks %d bytes", into.size());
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
             ? RunResident<QuantizeMessages>(*connection_, plan, inputs, ttl_seconds, options)
             : RunResident<DequantizeMessages>(*connection_, plan, inputs, ttl_seconds, options);
}

}  // namespace mxq
