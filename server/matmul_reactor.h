// Matmul.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "mxq/kernels/pipeline/staged_matmul.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/call.h"
#include "mxq/server/limits.h"
#include "mxq/server/matmul_operands.h"
#include "mxq/server/request.h"

namespace mxq::server {

// One job on the whole operands. What is inline goes through staging, and the rest is used in
// place.
class MatmulReactor final : public Reactor<grpc::ServerUnaryReactor> {
 public:
  MatmulReactor(const Backend& backend, grpc::CallbackServerContext& context,
                const grpc::ByteBuffer& request, grpc::ByteBuffer& response)
      : Reactor(backend, Method::kMatmul, context),
        encoded_request_(request),
        encoded_response_(response) {}

 private:
  // More than the product's tags and lengths take.
  static constexpr int64_t kResponseOverhead = 64;

  // All that the device works on, which outlives a call that is cancelled.
  struct Run {
    Run(MatmulPlan whole, std::shared_ptr<StagingPool::Reservation> granted, MatmulOperands parts)
        : plan(std::move(whole)),
          staging(std::move(granted)),
          operands(std::move(parts)),
          staged(plan, *staging, operands.resident()) {}

    const MatmulPlan plan;
    const std::shared_ptr<StagingPool::Reservation> staging;
    MatmulOperands operands;
    const StagedMatmul staged;
    std::shared_ptr<const void> allowance;
    std::stop_source stop;
    absl::StatusOr<StageSeconds> result;
    std::atomic<bool> ended = false;
  };

  absl::Status Advance() override {
    if (!plan_) MXQ_RETURN_IF_ERROR(Prepare());
    if (!admitted()) return absl::OkStatus();
    if (!run_) Submit();
    return run_->ended ? Reply() : absl::OkStatus();
  }

  bool AwaitsDevice() const override { return run_ != nullptr; }

  void CleanUp() override {
    if (run_) run_->stop.request_stop();  // A CPU could go on for minutes, for nobody.
    operands_ = {};
    run_.reset();
  }

  absl::Status Prepare() {
    MXQ_ASSIGN_OR_RETURN(request_, Request<v1::MatmulRequest>::Parse(encoded_request_));
    const v1::MatmulRequest& fields = request_.fields;
    if (!fields.has_spec()) return InvalidArgument("the request has no spec");
    MXQ_ASSIGN_OR_RETURN(plan_, PlanOf(fields.spec()));
    if (fields.validate_only()) {
      encoded_response_ = Encode(ResponseFor(*plan_));
      Succeed();
      return absl::OkStatus();
    }
    if (!fields.keep_resident()) MXQ_RETURN_IF_ERROR(CheckInlineResponse());
    MXQ_RETURN_IF_ERROR(operands_.FindInputs(*plan_, request_, backend().tensors));
    if (fields.keep_resident()) {
      MXQ_RETURN_IF_ERROR(
          operands_.AllocateProduct(*plan_, fields.ttl_seconds(), backend().tensors));
    }
    request_.fields.clear_spec();  // Nothing would count it while the call waits.
    TakeDevice(operands_.device(), plan_->input_bytes() + plan_->product_bytes());
    return QueueForStaging(StagedMatmul::BytesFor(*plan_, operands_.resident()));
  }

  static v1::MatmulResponse ResponseFor(const MatmulPlan& plan) {
    v1::MatmulResponse response;
    ToProto(plan, *response.mutable_header());
    return response;
  }

  absl::Status CheckInlineResponse() const {
    if (request_.fields.ttl_seconds() != 0) {
      return InvalidArgument("ttl_seconds needs keep_resident");
    }
    const int64_t bytes =
        ResponseFor(*plan_).ByteSizeLong() + plan_->product_bytes() + kResponseOverhead;
    if (bytes <= kMaxUnaryResponseBytes) return absl::OkStatus();
    return InvalidArgument(
        "the response would take %d bytes, and the limit is %d; use keep_resident, and then "
        "ReadTensor",
        bytes, kMaxUnaryResponseBytes);
  }

  void Submit() {
    run_ = std::make_shared<Run>(*plan_, staging(), std::move(operands_));
    run_->operands.Stage(run_->staged);
    CountInput(plan_->input_bytes());
    run_->allowance = backend().monitor.AllowFor(device(), *plan_);
    Job job = run_->staged.MakeJob();
    job.stop = run_->stop.get_token();
    // A short reply is sent sooner by the device's thread than it is handed to another.
    const bool is_short =
        request_.fields.keep_resident() || plan_->product_bytes() <= kTinyJobBytes;
    engine().device()->Submit(
        std::move(job),
        [run = run_, wake = is_short ? DirectWaker() : Waker()](auto result) mutable {
          run->result = std::move(result);
          run->ended = true;
          run.reset();
          wake();
        });
  }

  absl::Status Reply() {
    MXQ_RETURN_IF_ERROR(run_->result.status());
    CountWork(*run_->result);
    CountOutput(plan_->product_bytes());
    v1::MatmulResponse response = ResponseFor(*plan_);
    if (request_.fields.keep_resident()) {
      const ResidentTensor& product = run_->operands.product();
      backend().tensors.Publish(product);
      response.mutable_product()->set_tensor(product.info.name);
      encoded_response_ = Encode(response);
    } else {
      PayloadWriter with_product(response);
      AddProduct(Lend(run_->staged.product(), staging()), with_product);
      encoded_response_ = with_product.Finish();
    }
    Succeed();
    return absl::OkStatus();
  }

  grpc::ByteBuffer encoded_request_;
  grpc::ByteBuffer& encoded_response_;
  Request<v1::MatmulRequest> request_;
  std::optional<MatmulPlan> plan_;
  MatmulOperands operands_;
  std::shared_ptr<Run> run_;
};

}  // namespace mxq::server
