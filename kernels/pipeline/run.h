// Driving a pipeline from a Source, which writes straight into staging memory, to a Sink.
// Both run on the calling thread, and each output arrives in order.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/kernels/pipeline/pipeline.h"
#include "mxq/kernels/plan/part.h"

namespace mxq {

// Returns when the pipeline is done, or can go no further until it wakes.
absl::Status RunUntilStalled(Pipeline& pipeline, const Source& source, const Sink& sink);

// Blocks until `sink` has all of the output, or anything fails.
absl::StatusOr<Statistics> RunToEnd(const Engine& engine, const Plan& plan, const Source& source,
                                    const Sink& sink);

}  // namespace mxq
