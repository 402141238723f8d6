#include "mxq/client/cli/bench_workload.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/units.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/remote.h"
#include "mxq/kernels/plan/names.h"

namespace mxq::cli {
namespace {

using Bytes = std::vector<std::byte>;

constexpr int64_t kBlockValues = BlockFormatOf(Format::kMxfp8).block.cols;

// A large tensor repeats this many blocks. It is a prime, so bytes put in a wrong place show.
constexpr int64_t kPeriodBlocks = 131'101;

Bytes GaussianBf16(int64_t count) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<uint16_t> values(count);
  for (uint16_t& value : values) value = std::bit_cast<uint32_t>(normal(random)) >> 16;
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

Bytes Repeat(const Bytes& period, int64_t size) {
  Bytes bytes;
  bytes.reserve(size);
  while (std::ssize(bytes) < size) {
    bytes.insert(bytes.end(), period.begin(),
                 period.begin() + std::min(std::ssize(period), size - std::ssize(bytes)));
  }
  return bytes;
}

// A plan, its inputs, and one period of each right output.
struct Sample {
  static absl::StatusOr<std::shared_ptr<const Sample>> Create(const Plan& plan) {
    const Encoding period = {{std::min(plan.cols(), kPeriodBlocks * kBlockValues)}};
    MXQ_ASSIGN_OR_RETURN(const auto cpu, NewEmbeddedClient({.device = "cpu"}));
    const Bytes values = GaussianBf16(period.shape.front());
    MXQ_ASSIGN_OR_RETURN(QuantizedTensor known, cpu->Quantize({period}, values));
    auto& parts = known.parts;
    MXQ_ASSIGN_OR_RETURN(
        parts[Part::kValues],
        plan.operation() == Operation::kQuantize
            ? values
            : cpu->Dequantize({period}, parts[Part::kRowwiseData], parts[Part::kRowwiseScales]));
    for (const Part part : plan.inputs()) parts[part] = Repeat(parts[part], plan.bytes(part));
    return std::make_shared<Sample>(Sample{plan, std::move(parts)});
  }

  absl::Status CheckAndSpoil(Part part, Bytes& output) const {
    const Bytes& period = parts[part];
    for (size_t at = 0; at < output.size(); at += period.size()) {
      if (std::memcmp(&output[at], period.data(), std::min(period.size(), output.size() - at)) ==
          0) {
        continue;
      }
      return absl::DataLossError(
          absl::StrFormat("%s is wrong, from byte %d or soon after", NameOf(part), at));
    }
    std::ranges::fill(output, std::byte{0xFF});
    return absl::OkStatus();
  }

  Plan plan;
  PerPart<Bytes> parts;
};

class TransferringCaller final : public Caller {
 public:
  TransferringCaller(Client& client, std::shared_ptr<const Sample> sample)
      : client_(client), sample_(std::move(sample)) {
    for (const Part part : sample_->plan.inputs()) inputs_[part] = sample_->parts[part];
    for (const Part part : sample_->plan.outputs()) {
      results_[part].resize(sample_->plan.bytes(part));
      outputs_[part] = results_[part];
    }
  }

  absl::Status Call() override { return client_.Run(sample_->plan, inputs_, outputs_).status(); }

  absl::Status Check() override {
    for (const Part part : sample_->plan.outputs()) {
      MXQ_RETURN_IF_ERROR(sample_->CheckAndSpoil(part, results_[part]));
    }
    return absl::OkStatus();
  }

 private:
  Client& client_;
  const std::shared_ptr<const Sample> sample_;
  PerPart<Bytes> results_;
  InputBytes inputs_;
  OutputBytes outputs_;
};

class ResidentCaller final : public Caller {
 public:
  ResidentCaller(TensorClient tensors, std::shared_ptr<const Sample> sample)
      : tensors_(std::move(tensors)), sample_(std::move(sample)) {}

  ~ResidentCaller() override {
    Delete(inputs_).IgnoreError();
    Delete(outputs_).IgnoreError();
  }

  absl::Status Prepare() override {
    if (std::string& values = inputs_[Part::kValues]; values.empty()) {
      MXQ_ASSIGN_OR_RETURN(const TensorInfo written, tensors_.Write(sample_->parts[Part::kValues]));
      values = written.name;
    }
    return Delete(outputs_);
  }

  absl::Status Call() override {
    MXQ_ASSIGN_OR_RETURN(ResidentOutputs outputs, tensors_.Run(sample_->plan, inputs_));
    outputs_ = std::move(outputs.names);
    return absl::OkStatus();
  }

  absl::Status Check() override {
    for (const Part part : sample_->plan.outputs()) {
      Bytes bytes(sample_->plan.bytes(part));
      MXQ_RETURN_IF_ERROR(tensors_.Read(outputs_[part], 0, bytes));
      MXQ_RETURN_IF_ERROR(sample_->CheckAndSpoil(part, bytes));
    }
    return Delete(outputs_);
  }

 private:
  absl::Status Delete(PerPart<std::string>& names) const {
    for (const Part part : kAllParts) {
      if (!names[part].empty()) {
        MXQ_RETURN_IF_ERROR(tensors_.Delete(std::exchange(names[part], "")));
      }
    }
    return absl::OkStatus();
  }

  const TensorClient tensors_;
  const std::shared_ptr<const Sample> sample_;
  PerPart<std::string> inputs_;
  PerPart<std::string> outputs_;
};

class HealthCaller final : public Caller {
 public:
  explicit HealthCaller(RemoteClient& client) : client_(client) {}

  absl::Status Call() override { return client_.CheckHealth({}); }
  absl::Status Check() override { return absl::OkStatus(); }  // Call has.

 private:
  RemoteClient& client_;
};

absl::Status CheckMemory(const Plan& plan, int callers) {
  const int64_t memory = UsableMemory();
  const int64_t needed = plan.input_bytes() + callers * plan.output_bytes();
  if (needed <= memory) return absl::OkStatus();
  return InvalidArgument("this size and concurrency need %s of memory, and there are %s",
                         SizeText(needed), SizeText(memory));
}

}  // namespace

absl::StatusOr<Workload> NewWorkload(const BenchFlags& flags, Client& client) {
  auto* const remote = dynamic_cast<RemoteClient*>(&client);
  if (remote == nullptr &&
      (flags.mode == BenchMode::kResident || flags.mode == BenchMode::kHealth)) {
    return WrongCall(InvalidArgument("--mode %s needs --server", NameOf(flags.mode)));
  }
  if (flags.mode == BenchMode::kHealth) {
    return Workload{.new_caller = [remote] { return std::make_unique<HealthCaller>(*remote); }};
  }

  const Encoding flat = {{RoundUp(CeilDiv(flags.size, SizeOf(Dtype::kBf16)), kBlockValues)}};
  MXQ_ASSIGN_OR_RETURN(const Plan plan, flags.mode == BenchMode::kDequantize
                                            ? Plan::Create(DequantizeSpec{flat})
                                            : Plan::Create(QuantizeSpec{flat}));
  MXQ_RETURN_IF_ERROR(CheckMemory(plan, flags.concurrency));
  MXQ_ASSIGN_OR_RETURN(const auto sample, Sample::Create(plan));
  const auto new_caller = [=, &client]() -> absl::StatusOr<std::unique_ptr<Caller>> {
    if (flags.mode != BenchMode::kResident) {
      return std::make_unique<TransferringCaller>(client, sample);
    }
    MXQ_ASSIGN_OR_RETURN(TensorClient tensors, remote->OpenTensors());
    return std::make_unique<ResidentCaller>(std::move(tensors), sample);
  };
  return Workload{plan.input_bytes(), plan.output_bytes(), new_caller};
}

}  // namespace mxq::cli
