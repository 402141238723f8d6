// Quantize, Dequantize and Matmul: a unary call that is one job on a device.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/proto/mapping.h"
#include "mxq/proto/operands.h"
#include "mxq/server/rpc/call.h"
#include "mxq/server/rpc/operand_set.h"

namespace mxq::server {

// Inline operands go through staging, and resident ones are used in place.
template <typename Messages>
class UnaryReactor final : public Call {
 public:
  UnaryReactor(const Backend& backend, Method method, grpc::CallbackServerContext& context)
      : Call(backend, method, context) {}

 private:
  using TypedPlan = typename decltype(PlanOf(typename Messages::Request().spec()))::value_type;

  // More than an output's tags and lengths take, and than the statistics do.
  static constexpr int64_t kOutputOverhead = 64;
  static constexpr int64_t kStatisticsBytes = HasStatistics<Messages> ? 192 : 0;

  // All that the job works on, which outlives a call that is cancelled.
  struct Run {
    Run(TypedPlan checked, TensorStore& store) : plan(std::move(checked)), operands(plan, store) {}

    const TypedPlan plan;
    OperandSet operands;
    std::shared_ptr<StagingPool::Reservation> staging;
    std::optional<StagedJob> staged;
    std::shared_ptr<const void> allowance;
    std::stop_source stop;
  };

  struct Ending {
    absl::StatusOr<StageSeconds> result;
    std::atomic<bool> is_known = false;
  };

  const AnyPlan& plan() const { return run_->operands.plan(); }

  absl::Status Advance() override {
    if (!run_) {
      MXQ_ASSIGN_OR_RETURN(const bool arrived, ReceiveFirst(request_));
      if (arrived) MXQ_RETURN_IF_ERROR(Prepare());
    }
    if (!admitted()) return absl::OkStatus();
    if (!ending_) Submit();
    if (!ending_->is_known) return absl::OkStatus();
    return ending_->result.ok() ? Reply(*ending_->result) : ending_->result.status();
  }

  bool AwaitsDevice() const override { return ending_ != nullptr; }

  void CleanUp() override {
    if (run_) run_->stop.request_stop();  // A CPU could go on for minutes, for nobody.
    run_.reset();
  }

  absl::Status Prepare() {
    auto& [fields, payloads] = request_;
    if (!fields.has_spec()) return InvalidArgument("the request has no spec");
    MXQ_ASSIGN_OR_RETURN(TypedPlan checked, PlanOf(fields.spec()));
    run_ = std::make_shared<Run>(std::move(checked), backend().tensors);
    ToProto(run_->plan, *response_.mutable_header());
    if (fields.validate_only()) {
      Respond(Encode(response_));
      return absl::OkStatus();
    }
    OperandSet& operands = run_->operands;
    if (!fields.keep_resident()) MXQ_RETURN_IF_ERROR(CheckInlineResponse());
    MXQ_RETURN_IF_ERROR(operands.FindInputs(fields, Messages::kInputFields, payloads));
    if (fields.keep_resident()) MXQ_RETURN_IF_ERROR(operands.AllocateOutputs(fields.ttl_seconds()));
    TakeDevice(operands.device(), plan().total_bytes());
    MXQ_RETURN_IF_ERROR(QueueForStaging(StagedJob::BytesFor(plan(), operands.resident())));
    // With many groups each of these takes MiB, which nothing counts while the call waits.
    fields.clear_spec();
    if (!admitted()) response_.clear_header();
    return absl::OkStatus();
  }

  absl::Status CheckInlineResponse() const {
    if (request_.fields.ttl_seconds() != 0)
      return InvalidArgument("ttl_seconds needs keep_resident");
    const int64_t bytes = response_.ByteSizeLong() + plan().output_bytes() +
                          std::ssize(plan().outputs()) * kOutputOverhead + kStatisticsBytes;
    if (bytes <= kMaxUnaryResponseBytes) return absl::OkStatus();
    constexpr bool kStreams = requires { typename Messages::StreamRequest; };
    return InvalidArgument("the response would take %d bytes, and the limit is %d; use %s", bytes,
                           kMaxUnaryResponseBytes,
                           kStreams ? absl::StrFormat("Stream%s, or keep_resident", Messages::kName)
                                    : "keep_resident, and then ReadTensor");
  }

  void Submit() {
    run_->staging = staging();
    run_->operands.Stage(run_->staged.emplace(plan(), *staging(), 0, run_->operands.resident()));
    request_.payloads = {};
    CountAs(plan().format());
    CountInput(plan().input_bytes());
    run_->allowance = backend().monitor.AllowFor(device(), plan());
    Job job = run_->staged->MakeJob();
    job.stop = run_->stop.get_token();

    // A short reply is sent sooner by the device's thread than it is handed to another.
    const bool is_short = request_.fields.keep_resident() || plan().output_bytes() <= kTinyJobBytes;
    ending_ = std::make_shared<Ending>();
    auto done = [ending = ending_, run = run_,
                 wake = is_short ? DirectWaker() : Waker()](auto result) mutable {
      run.reset();
      ending->result = std::move(result);
      ending->is_known = true;
      wake();
    };
    engine().device()->Submit(std::move(job), std::move(done));
  }

  absl::Status Reply(const StageSeconds& seconds) {
    const StagedJob& staged = *run_->staged;
    CountWork(seconds, staged.statistics());
    MXQ_RETURN_IF_ERROR(CheckDeviceGroups(staged.statistics()));
    CountOutput(plan().output_bytes());
    if (!response_.has_header()) ToProto(run_->plan, *response_.mutable_header());
    if constexpr (HasStatistics<Messages>) {
      *response_.mutable_statistics() = ToProto(staged.statistics(), run_->plan.spec());
    }
    PayloadWriter response(response_);
    for (size_t i = plan().inputs().size(); i < plan().operands().size(); ++i) {
      const int field = OutputField<Messages>(plan().operands()[i].part);
      if (!request_.fields.keep_resident()) {
        AddInlineOperand(field, Lend(staged.bytes(i), staging()), response);
        continue;
      }
      MXQ_RETURN_IF_ERROR(Publish(run_->operands.tensor(i)));
      v1::Operand name;
      name.set_tensor(run_->operands.tensor(i).info.name);
      response.AddMessage(field, PayloadWriter(name));
    }
    Respond(response.Finish());
    return absl::OkStatus();
  }

  Request<typename Messages::Request> request_;
  typename Messages::Response response_;
  std::shared_ptr<Run> run_;
  std::shared_ptr<Ending> ending_;
};

}  // namespace mxq::server
