// One core, against memcpy of the unquantized tensor.

#include <algorithm>
#include <chrono>
#include <cstring>

#include "mxq/base/status.h"
#include "mxq/engine/devices/cpu_device.h"
#include "mxq/tests/bench/bench.h"
#include "mxq/tests/harness/compare.h"

namespace mxq::bench {
namespace {

// The first run only warms up: it takes the page faults.
absl::StatusOr<std::vector<double>> Repeat(const std::function<absl::Status()>& run) {
  MXQ_RETURN_IF_ERROR(run());
  std::vector<double> seconds;
  for (int i = 0; i < kRepeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    MXQ_RETURN_IF_ERROR(run());
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

class CpuTimer final : public Timer {
 public:
  std::string description() const override { return "cpu: " + device_->info().description; }

  absl::StatusOr<double> Ceiling() override {
    constexpr int64_t kBytes = 128 << 20;
    MXQ_ASSIGN_OR_RETURN(const Memory from, device_->Allocate(kBytes));
    MXQ_ASSIGN_OR_RETURN(const Memory to, device_->Allocate(kBytes));
    std::memcpy(from.get(), test::Gaussian(Dtype::kBf16, kBytes / 2, 1).data(), kBytes);
    MXQ_ASSIGN_OR_RETURN(const auto seconds, Repeat([&] {
                           std::memcpy(to.get(), from.get(), kBytes);
                           return absl::OkStatus();
                         }));
    return kBytes / Median(seconds);
  }

  // A shared host's speed changes from moment to moment.
  bool ceiling_drifts() const override { return true; }

  int64_t BytesOf(const Plan& plan) const override { return plan.bytes(Part::kValues); }

  absl::StatusOr<Timing> Time(const Plan& plan, const test::Parts& inputs) override {
    PerPart<Memory> memory;
    for (const Part part : kAllParts) {
      MXQ_ASSIGN_OR_RETURN(memory[part], device_->Allocate(plan.bytes(part)));
    }
    MXQ_ASSIGN_OR_RETURN(const Memory workspace, device_->Allocate(plan.workspace_bytes()));
    Timing timing;
    Job job = {.plan = plan,
               .buffers = {.workspace = workspace.get(), .statistics = &timing.output.statistics}};
    std::ranges::transform(job.plan->operands(), job.buffers.operands.begin(),
                           [&](const Operand& operand) { return memory[operand.part].get(); });
    for (const Part part : plan.inputs()) {
      std::memcpy(memory[part].get(), inputs[part].data(), plan.bytes(part));
    }
    MXQ_ASSIGN_OR_RETURN(timing.seconds, Repeat([&] {
                           timing.output.statistics = {};
                           return device_->Run(job).status();
                         }));
    for (const Part part : plan.outputs()) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(memory[part].get());
      timing.output.parts[part].assign(bytes, bytes + plan.bytes(part));
    }
    return timing;
  }

  absl::Status Check(const Plan& plan, const test::Parts& inputs,
                     const test::Result& output) override {
    return test::CompareWithOracle(plan, inputs, output);
  }

 private:
  const std::unique_ptr<Device> device_ = cpu::OpenDevice(/*threads=*/1);
};

}  // namespace

std::unique_ptr<Timer> NewCpuTimer() { return std::make_unique<CpuTimer>(); }

}  // namespace mxq::bench
