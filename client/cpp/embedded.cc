#include "mxq/client/cpp/embedded.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/client/cpp/work.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/engine/pipeline.h"
#include "mxq/engine/run.h"
#include "mxq/engine/run_matmul.h"
#include "mxq/kernels/plan/build_info.h"

namespace mxq {
namespace {

constexpr int kMostCallers = 16;
// For so many. Less than a server's, because a command pays for pinning it on every run.
constexpr int64_t kStagingBytes = 200 << 20;
// A caller's own thread fills and drains, so one slab there and one on the device keep it busy.
constexpr int kSlabsInFlight = 2;

class EmbeddedClient final : public Client {
 public:
  explicit EmbeddedClient(Engine engine) : engine_(std::move(engine)) {}

  absl::StatusOr<ServerInfo> GetInfo() override { return DescribeBuild({engine_.info()}); }

 private:
  absl::StatusOr<Statistics> Execute(const Work& work) override {
    const auto& [plan, source, sink, inputs, call_options] = work;
    const bool is_crowd = ++callers_ >= CrowdFor(plan);
    const absl::Cleanup leave = [this] { --callers_; };
    const Engine& engine = is_crowd ? for_a_crowd_ : engine_;
    const int64_t least_bytes = Pipeline::LeastStaging(plan, engine.options());
    if (least_bytes <= kStagingBytes) return RunToEnd(engine, plan, source, sink);
    // Rows this wide, and tensors that cannot be cut, are rare enough to bring their own staging.
    MXQ_ASSIGN_OR_RETURN(const Engine roomier, engine.WithStaging(least_bytes, "this tensor"));
    return RunToEnd(roomier, plan, source, sink);
  }

  // So many callers do best to compute for themselves. Only a search has use for further cores.
  int CrowdFor(const Plan& plan) const {
    const bool searches =
        plan.operation() == Operation::kQuantize && plan.spec().rule == ScaleRule::kSearch;
    const int useful = searches ? cores_ : std::min(cores_, kMostCallers);
    return useful - useful / 4;
  }

  absl::Status Multiply(const MatmulWork& work) override {
    return RunMatmul(engine_, work.plan, work.source, work.sink,
                     [&work] { return work.options.Check(); });
  }

  const Engine engine_;
  const Engine for_a_crowd_ = engine_.OnCallersThreads();
  const int cores_ = UsableCores();
  std::atomic<int> callers_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> NewEmbeddedClient(const EmbeddedOptions& options) {
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, OpenDevice(options.device));
  const EngineOptions engine_options = {.staging_bytes = kStagingBytes,
                                        .max_waiting_calls = std::numeric_limits<int>::max(),
                                        .slabs_in_flight = kSlabsInFlight};
  MXQ_ASSIGN_OR_RETURN(Engine engine, Engine::Create(std::move(device), engine_options));
  return std::make_unique<EmbeddedClient>(std::move(engine));
}

}  // namespace mxq
