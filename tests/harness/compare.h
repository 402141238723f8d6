// Holding results against what the format requires.
#pragma once

#include "absl/status/status.h"
#include "mxq/tests/harness/guarded_run.h"

namespace mxq::test {

// Every part byte for byte, counts exactly, and sums to 1e-5.
absl::Status CompareExactly(const Result& got, const Result& want);

// Exactly, but for dbias and activations, which have the tolerances of docs/format.md.
absl::Status CompareWithOracle(const Plan& plan, const Parts& inputs, const Result& got);

}  // namespace mxq::test
