// Quantize and Dequantize.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <algorithm>
#include <string>
#include <type_traits>

#include "mxq/kernels/pipeline/run.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/server/call.h"
#include "mxq/server/limits.h"

namespace mxq::server {

inline const v1::Operand& OperandOf(const v1::QuantizeRequest& request, Part part) {
  return part == Part::kValues ? request.values() : request.activation_input();
}

inline const v1::Operand& OperandOf(const v1::DequantizeRequest& request, Part part) {
  return part == Part::kRowwiseData || part == Part::kColwiseData ? request.data()
                                                                  : request.scales();
}

inline v1::Operand& MutableOperand(v1::QuantizeResponse& response, Part part) {
  if (part == Part::kRowwiseData) return *response.mutable_rowwise_data();
  if (part == Part::kRowwiseScales) return *response.mutable_rowwise_scales();
  if (part == Part::kColwiseData) return *response.mutable_colwise_data();
  if (part == Part::kColwiseScales) return *response.mutable_colwise_scales();
  return *response.mutable_dbias();
}

inline v1::Operand& MutableOperand(v1::DequantizeResponse& response, Part /*part*/) {
  return *response.mutable_values();
}

template <typename Request, typename Response>
class UnaryReactor final : public grpc::ServerUnaryReactor, public Call {
 public:
  UnaryReactor(const Backend& backend, grpc::CallbackServerContext& context, const Request& request,
               Response& response)
      : Call(backend, kQuantizes ? Method::kQuantize : Method::kDequantize, context),
        request_(request),
        response_(response) {}

  void OnCancel() override { Cancel(); }
  void OnDone() override { Retire(); }

 private:
  static constexpr bool kQuantizes = std::is_same_v<Request, v1::QuantizeRequest>;
  // More than the operands' tags and the statistics take.
  static constexpr int64_t kResponseOverhead = 256;

  bool Writing() const override { return false; }
  void SendStatus(const grpc::Status& status) override { Finish(status); }

  absl::Status Advance() override {
    if (pipeline() == nullptr) MXQ_RETURN_IF_ERROR(Begin());
    if (request_.validate_only()) {
      Succeed();
      return absl::OkStatus();
    }
    const auto source = [this](Part part, int64_t offset, std::span<std::byte> into) {
      const auto content = BytesOf(OperandOf(request_, part).content());
      std::ranges::copy(content.subspan(offset, into.size()), into.begin());
      CountInput(std::ssize(into));
      return absl::OkStatus();
    };
    const auto sink = [this](Part part, int64_t /*offset*/, std::span<const std::byte> bytes) {
      MutableOperand(response_, part)
          .mutable_content()
          ->append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      CountOutput(std::ssize(bytes));
      return absl::OkStatus();
    };
    MXQ_RETURN_IF_ERROR(RunUntilStalled(*pipeline(), source, sink));
    if (pipeline()->done()) Complete();
    return absl::OkStatus();
  }

  absl::Status Begin() {
    MXQ_RETURN_IF_ERROR(RefuseUnknownFields(request_));
    if (!request_.has_spec()) return InvalidArgument("the request has no spec");
    MXQ_ASSIGN_OR_RETURN(Plan plan, PlanOf(request_.spec()));
    ToProto(plan, *response_.mutable_header());
    if (!request_.validate_only()) MXQ_RETURN_IF_ERROR(CheckSizes(plan));
    return StartPipeline(std::move(plan), /*scratch_bytes=*/0);
  }

  absl::Status CheckSizes(const Plan& plan) const {
    const int64_t response_bytes =
        response_.ByteSizeLong() + plan.output_bytes() + kResponseOverhead;
    if (response_bytes > kMaxUnaryResponseBytes) {
      return InvalidArgument("the response would take %d bytes, and the limit is %d; use %s",
                             response_bytes, kMaxUnaryResponseBytes,
                             kQuantizes ? "StreamQuantize" : "StreamDequantize");
    }
    for (const Part part : {plan.inputs().front(), plan.second_input()}) {
      MXQ_RETURN_IF_ERROR(plan.CheckBytes(part, std::ssize(OperandOf(request_, part).content())));
    }
    return absl::OkStatus();
  }

  void Complete() {
    const Plan& plan = pipeline()->plan();
    // An empty output is there too.
    for (const Part part : plan.outputs()) MutableOperand(response_, part).mutable_content();
    if constexpr (kQuantizes) {
      *response_.mutable_statistics() = ToProto(pipeline()->statistics(), plan.spec());
    }
    Succeed();
  }

  const Request& request_;
  Response& response_;
};

}  // namespace mxq::server
