// Driving a pipeline from a Source, which writes straight into staging memory, to a Sink.
// Both run on the calling thread, and each output arrives in order.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/engine/pipeline.h"
#include "mxq/kernels/plan/part.h"

namespace mxq {

// Blocks until `sink` has all of the output, or anything fails.
absl::StatusOr<Statistics> RunToEnd(const Engine& engine, const Plan& plan, const Source& source,
                                    const Sink& sink);

}  // namespace mxq
