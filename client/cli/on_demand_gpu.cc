#include "mxq/client/cli/on_demand_gpu.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/work.h"

namespace mxq::cli {
namespace {

// The CPU is the limit if calls spend this share of their time waiting for it, and not for files.
constexpr double kLimitingShare = 0.6;
// What little is left of a job after this long is not worth a GPU.
constexpr double kSecondsOfTrial = 0.25;

class OnDemandGpuClient final : public Client {
 public:
  explicit OnDemandGpuClient(std::unique_ptr<Client> cpu) : cpu_(std::move(cpu)) {}

  absl::StatusOr<ServerInfo> GetInfo() override { return current_.load()->GetInfo(); }

 private:
  using Clock = std::chrono::steady_clock;

  absl::StatusOr<Statistics> Execute(const mxq::Work& work) override {
    double in_files = 0;
    const auto timed = [&in_files](const auto& callback) {
      return [&](auto... arguments) {
        const Clock::time_point start = Clock::now();
        absl::Status status = callback(arguments...);
        in_files += SecondsSince(start);
        return status;
      };
    };
    const Clock::time_point start = Clock::now();
    absl::StatusOr<Statistics> result =
        current_.load()->Run(work.plan, timed(work.source), timed(work.sink), work.options);
    Note(SecondsSince(start), in_files);
    return result;
  }

  absl::Status Multiply(const MatmulWork& work) override {
    return cpu_->Run(work.plan, work.source, work.sink, work.options);
  }

  void Note(double seconds, double in_files) {
    const std::lock_guard lock(mutex_);
    in_calls_ += seconds;
    computing_ += seconds - in_files;
    if (opener_.joinable() || SecondsSince(start_) < kSecondsOfTrial ||
        computing_ < kLimitingShare * in_calls_)
      return;
    opener_ = std::jthread([this] { OpenGpu(); });
  }

  // If there is none, or it cannot be used, the CPU goes on.
  void OpenGpu() {
    for (const char* name : {"cuda:0", "hip:0"}) {
      auto gpu = ReportingShortage([name] { return NewEmbeddedClient({.device = name}); });
      if (!gpu.ok()) continue;
      gpu_ = *std::move(gpu);
      current_ = gpu_.get();
    }
  }

  const std::unique_ptr<Client> cpu_;
  std::unique_ptr<Client> gpu_;
  std::atomic<Client*> current_ = cpu_.get();

  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  double in_calls_ = 0;
  double computing_ = 0;
  std::jthread opener_;  // Last, so that it ends first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> NewOnDemandGpuClient() {
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Client> cpu, NewEmbeddedClient({.device = "cpu"}));
  return std::make_unique<OnDemandGpuClient>(std::move(cpu));
}

}  // namespace mxq::cli
