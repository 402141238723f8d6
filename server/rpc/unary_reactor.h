// Quantize and Dequantize.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "mxq/engine/slab_job.h"
#include "mxq/base/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/proto/payload_writer.h"
#include "mxq/server/rpc/job_reactor.h"
#include "mxq/server/rpc/operand_set.h"

namespace mxq::server {

// One job on the whole tensor. Its inline operands are small, and go through staging.
template <typename Messages>
class UnaryReactor final : public JobReactor<typename Messages::Request> {
 public:
  using JobReactor<typename Messages::Request>::JobReactor;

 private:
  // More than the operands' tags or names and the statistics take.
  static constexpr int64_t kResponseOverhead = 512;

  struct Run {
    Run(const Plan& plan, std::shared_ptr<StagingPool::Reservation> granted, OperandSet parts)
        : staging(std::move(granted)),
          operands(std::move(parts)),
          slab(WholeSlab(plan), *staging, /*offset=*/0, operands.resident()) {}

    std::shared_ptr<StagingPool::Reservation> staging;
    OperandSet operands;
    StagedSlab slab;
  };

  absl::Status Prepare() override {
    const auto& [fields, payloads] = this->request();
    MXQ_ASSIGN_OR_RETURN(plan_, PlanOf(fields.spec()));
    ToProto(*plan_, *response_.mutable_header());
    if (fields.validate_only()) {
      this->Respond(Encode(response_));
      return absl::OkStatus();
    }
    if (!fields.keep_resident()) {
      MXQ_RETURN_IF_ERROR(this->CheckInlineResponse(
          response_.ByteSizeLong() + plan_->output_bytes() + kResponseOverhead,
          absl::StrFormat("Stream%s, or keep_resident", Messages::kName)));
    }
    TensorStore& store = this->backend().tensors;
    MXQ_RETURN_IF_ERROR(operands_.FindInputs(*plan_, fields, payloads, store));
    if (fields.keep_resident()) {
      MXQ_RETURN_IF_ERROR(operands_.AllocateOutputs(*plan_, fields.ttl_seconds(), store));
    }
    this->TakeDevice(operands_.device(), plan_->total_bytes());
    MXQ_RETURN_IF_ERROR(this->QueueForStaging(StagedSlab::BytesFor(operands_.StagedBytes(*plan_))));
    if (!this->admitted()) response_.clear_header();  // With many groups, it takes MiB.
    return absl::OkStatus();
  }

  void Stage() override {
    run_ = std::make_shared<Run>(*plan_, this->staging(), std::move(operands_));
    run_->operands.Stage(run_->slab);
    this->CountInput(plan_->input_bytes());
    this->Submit(run_->slab.MakeJob(), run_, plan_->output_bytes());
  }

  absl::Status Reply(const StageSeconds& seconds) override {
    const StagedSlab& slab = run_->slab;
    this->CountWork(seconds, slab.statistics());
    this->CountOutput(plan_->output_bytes());
    if (!response_.has_header()) ToProto(*plan_, *response_.mutable_header());
    if constexpr (Messages::kHasStatistics) {
      *response_.mutable_statistics() = ToProto(slab.statistics(), plan_->spec());
    }
    if (this->request().fields.keep_resident()) return ReplyWithNames();
    PayloadWriter response(response_);
    for (const Part part : plan_->outputs()) {
      AddOperand(*response_.GetDescriptor(), part, Lend(slab.bytes(part), run_->staging), response);
    }
    this->Respond(response.Finish());
    return absl::OkStatus();
  }

  absl::Status ReplyWithNames() {
    for (const Part part : plan_->outputs()) {
      const ResidentTensor& output = run_->operands.tensor(part);
      MXQ_RETURN_IF_ERROR(this->Publish(output));
      MutableOperand(response_, part).set_tensor(output.info.name);
    }
    this->Respond(Encode(response_));
    return absl::OkStatus();
  }

  void CleanUp() override {
    operands_ = {};
    run_.reset();
  }

  typename Messages::Response response_;
  std::optional<Plan> plan_;
  OperandSet operands_;
  std::shared_ptr<Run> run_;
};

}  // namespace mxq::server
