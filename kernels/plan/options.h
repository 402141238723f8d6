// Which of a spec's options go together. Not installed.
#pragma once

#include "absl/status/status.h"
#include "mxq/kernels/plan/spec.h"

namespace mxq {

// Gives `spec` its format's usual rule if it has none. An error names what is not offered.
absl::Status ResolveOptions(QuantizeSpec& spec);

// For a caller that has named an element type, which an Encoding cannot tell from its default.
absl::Status CheckNamedElement(const Encoding& encoding);

// For a host that has a tensor scale at hand. A kernel can only make its group NaN.
absl::Status CheckTensorScale(float scale);

}  // namespace mxq
