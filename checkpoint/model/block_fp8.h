// E4M3 matrices with one scale for each block of rows and columns, as DeepSeek and Qwen publish
// them. MXFP8 is the case of 1 row by 32 columns.
#pragma once

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/config.h"
#include "mxq/checkpoint/safetensors/view.h"

namespace mxq::checkpoint {

// Each multiplies its block. In U8 they are exponents, as in F8_E8M0.
struct BlockScales {
  StoredTensor tensor;
  BlockShape block;
};

// The other functions require that this has passed.
absl::Status CheckScales(const TensorHeader& elements, const BlockScales& scales);

// The products, rounded to fp32 and then to `dtype`, which is that or bf16. In bf16 they are stored
// with no further check, so there a NaN or an Inf is an error.
View Decoded(const StoredTensor& elements, const BlockScales& scales, Dtype dtype);

// Whether every scale is an MXFP8 scale, and spans whole MXFP8 blocks. This reads them.
absl::StatusOr<bool> FitMxfp8(const BlockScales& scales);

// If they do, these two are the matrix in MXFP8, with no loss. A NaN is an error.
View FiniteElements(const StoredTensor& elements);
View RepeatedExponents(const TensorHeader& header, const BlockScales& scales);

// An error if a weight in the dialects' format would decode to Inf in `dtype`. Rounding can carry a
// value past the largest of its type. mxq saturates that on decoding, but engines do not.
absl::Status CheckFiniteIn(Dtype dtype, const StoredTensor& elements, const StoredTensor& scales);

}  // namespace mxq::checkpoint
