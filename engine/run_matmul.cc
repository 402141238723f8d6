#include "mxq/engine/run_matmul.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "mxq/base/doorbell.h"
#include "mxq/base/status.h"
#include "mxq/engine/memory/staged_job.h"
#include "mxq/kernels/plan/matmul_cutter.h"

namespace mxq {
namespace {

using Check = std::function<absl::Status()>;
using Staging = std::shared_ptr<StagingPool::Reservation>;

constexpr std::chrono::milliseconds kCheckEvery{20};

// A source or a sink can end the call only when it is called.
constexpr int64_t kStepBytes = 8 << 20;

template <typename Byte, typename Visitor>
absl::Status InSteps(int64_t offset, std::span<Byte> bytes, const Visitor& visit) {
  for (int64_t at = 0; at < std::ssize(bytes); at += kStepBytes) {
    MXQ_RETURN_IF_ERROR(
        visit(offset + at, bytes.subspan(at, std::min(kStepBytes, std::ssize(bytes) - at))));
  }
  return absl::OkStatus();
}

absl::StatusOr<Staging> AwaitStaging(const Engine& engine, int64_t bytes, const Check& check) {
  const auto doorbell = std::make_shared<Doorbell>();
  MXQ_ASSIGN_OR_RETURN(Staging staging,
                       engine.staging().Reserve(bytes, [doorbell] { doorbell->Ring(); }));
  while (!staging->granted()) {
    if (!doorbell->WaitFor(kCheckEvery)) MXQ_RETURN_IF_ERROR(check());
  }
  return staging;
}

// Even after an error from `check`, it returns only when the device has let go of the job's memory.
absl::Status RunJob(Device& device, Job job, const Check& check) {
  const auto doorbell = std::make_shared<Doorbell>();
  std::stop_source stop;
  job.stop = stop.get_token();
  absl::Status of_job;
  device.Submit(std::move(job), [doorbell, &of_job](const absl::StatusOr<StageSeconds>& result) {
    of_job = result.status();
    doorbell->Ring();
  });
  absl::Status of_check;
  while (!doorbell->WaitFor(kCheckEvery)) {
    of_check.Update(check());
    if (!of_check.ok()) stop.request_stop();
  }
  return of_check.ok() ? of_job : of_check;
}

absl::Status RunPiece(const Engine& engine, const MatmulPiece& piece, const MatmulSource& source,
                      const ProductSink& sink, const Check& check) {
  MXQ_ASSIGN_OR_RETURN(const Staging staging,
                       AwaitStaging(engine, StagedJob::BytesFor(piece.plan), check));
  const StagedJob staged(piece.plan, *staging);
  size_t operand = 0;
  for (const MatmulInput input : piece.plan.inputs()) {
    MXQ_RETURN_IF_ERROR(InSteps(piece.offsets[input], staged.bytes(operand++),
                                std::bind_front(std::cref(source), input)));
  }
  MXQ_RETURN_IF_ERROR(RunJob(*engine.device(), staged.MakeJob(), check));
  MXQ_RETURN_IF_ERROR(CheckDeviceGroups(staged.statistics()));
  return InSteps(piece.product_offset, staged.bytes(operand), sink);
}

}  // namespace

absl::Status RunMatmul(const Engine& engine, const MatmulPlan& plan, const MatmulSource& source,
                       const ProductSink& sink, const Check& check) {
  const int64_t room = std::max(engine.staging().capacity(), engine.device()->FreeBytes() / 2);
  std::optional<Engine> roomiest = engine;
  for (MatmulCutter cutter(plan); !cutter.done();) {
    const MatmulPiece piece = cutter.Next(room);
    if (const int64_t bytes = StagedJob::BytesFor(piece.plan);
        bytes > roomiest->staging().capacity()) {
      roomiest.reset();  // Its memory may be needed.
      MXQ_ASSIGN_OR_RETURN(
          roomiest, engine.WithStaging(bytes, piece.plan.can_be_cut() ? "one group of this matmul"
                                                                      : "this matmul"));
    }
    MXQ_RETURN_IF_ERROR(RunPiece(*roomiest, piece, source, sink, check));
  }
  return absl::OkStatus();
}

}  // namespace mxq
