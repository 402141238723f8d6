// Matmul.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "mxq/engine/memory/staged_job.h"
#include "mxq/base/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/job_reactor.h"
#include "mxq/server/rpc/matmul_operands.h"

namespace mxq::server {

// One job on the whole operands. What is inline goes through staging, and the rest is used in
// place.
class MatmulReactor final : public JobReactor<v1::MatmulRequest> {
 public:
  using JobReactor::JobReactor;

 private:
  // More than the product's tags and lengths take.
  static constexpr int64_t kResponseOverhead = 64;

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
  };

  absl::Status Prepare() override {
    const v1::MatmulRequest& fields = request().fields;
    MXQ_ASSIGN_OR_RETURN(plan_, PlanOf(fields.spec()));
    if (fields.validate_only()) {
      Respond(Encode(ResponseFor(*plan_)));
      return absl::OkStatus();
    }
    if (!fields.keep_resident()) {
      MXQ_RETURN_IF_ERROR(CheckInlineResponse(
          ResponseFor(*plan_).ByteSizeLong() + plan_->product_bytes() + kResponseOverhead,
          "keep_resident, and then ReadTensor"));
    }
    MXQ_RETURN_IF_ERROR(operands_.FindInputs(*plan_, request(), backend().tensors));
    if (fields.keep_resident()) {
      MXQ_RETURN_IF_ERROR(
          operands_.AllocateProduct(*plan_, fields.ttl_seconds(), backend().tensors));
    }
    TakeDevice(operands_.device(), plan_->input_bytes() + plan_->product_bytes());
    return QueueForStaging(StagedMatmul::BytesFor(*plan_, operands_.resident()));
  }

  void Stage() override {
    run_ = std::make_shared<Run>(*plan_, staging(), std::move(operands_));
    run_->operands.Stage(run_->staged);
    CountInput(plan_->input_bytes());
    run_->allowance = backend().monitor.AllowFor(device(), *plan_);
    Job job = run_->staged.MakeJob();
    job.stop = run_->stop.get_token();
    Submit(std::move(job), run_, plan_->product_bytes());
  }

  absl::Status Reply(const StageSeconds& seconds) override {
    CountWork(seconds);
    CountOutput(plan_->product_bytes());
    v1::MatmulResponse response = ResponseFor(*plan_);
    if (request().fields.keep_resident()) {
      const ResidentTensor& product = run_->operands.product();
      MXQ_RETURN_IF_ERROR(Publish(product));
      response.mutable_product()->set_tensor(product.info.name);
      Respond(Encode(response));
      return absl::OkStatus();
    }
    PayloadWriter with_product(response);
    AddProduct(Lend(run_->staged.product(), staging()), with_product);
    Respond(with_product.Finish());
    return absl::OkStatus();
  }

  void CleanUp() override {
    if (run_) run_->stop.request_stop();  // A CPU could go on for minutes, for nobody.
    operands_ = {};
    run_.reset();
  }

  static v1::MatmulResponse ResponseFor(const MatmulPlan& plan) {
    v1::MatmulResponse response;
    ToProto(plan, *response.mutable_header());
    return response;
  }

  std::optional<MatmulPlan> plan_;
  MatmulOperands operands_;
  std::shared_ptr<Run> run_;
};

}  // namespace mxq::server
