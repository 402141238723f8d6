#include "mxq/engine/run.h"

#include <memory>

#include "mxq/base/doorbell.h"
#include "mxq/base/status.h"

namespace mxq {
namespace {

// Returns when the pipeline is done, or can go no further until it wakes.
absl::Status RunUntilStalled(Pipeline& pipeline, const Source& source, const Sink& sink) {
  while (true) {
    while (const SlabJob* vacancy = pipeline.Vacancy()) {
      for (const Part part : pipeline.plan().inputs()) {
        MXQ_RETURN_IF_ERROR(vacancy->Fill(part, source));
      }
      pipeline.Submit();
    }
    MXQ_ASSIGN_OR_RETURN(const std::optional<Pipeline::Output> output, pipeline.TakeOutput());
    if (!output) return absl::OkStatus();
    for (const Chunk& chunk : output->chunks) {
      MXQ_RETURN_IF_ERROR(sink(chunk.part, chunk.offset, chunk.bytes));
    }
  }
}

}  // namespace

absl::StatusOr<Statistics> RunToEnd(const Engine& engine, const Plan& plan, const Source& source,
                                    const Sink& sink) {
  const auto doorbell = std::make_shared<Doorbell>();
  const auto ring = [doorbell] { doorbell->Ring(); };
  const Pipeline::Layout layout = Pipeline::LayOut(engine, plan);
  MXQ_ASSIGN_OR_RETURN(const auto staging, engine.staging().Reserve(layout.bytes(), ring));
  while (!staging->granted()) doorbell->Wait();
  const auto pipeline = std::make_shared<Pipeline>(engine, plan, layout, staging, ring);
  while (true) {
    MXQ_RETURN_IF_ERROR(RunUntilStalled(*pipeline, source, sink));
    if (pipeline->done()) return pipeline->statistics();
    doorbell->Wait();
  }
}

}  // namespace mxq
