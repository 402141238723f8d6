// Running a matmul of any size from a source to a sink, a piece at a time, on the calling thread.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "mxq/engine/engine.h"
#include "mxq/kernels/plan/matmul_input.h"

namespace mxq {

// Blocks until `sink` has all of the product, in order, or anything fails. An error from `check`,
// which is asked now and then while the call waits, ends it too. A piece that is too large for the
// engine's staging brings its own.
absl::Status RunMatmul(const Engine& engine, const MatmulPlan& plan, const MatmulSource& source,
                       const ProductSink& sink, const std::function<absl::Status()>& check);

}  // namespace mxq
