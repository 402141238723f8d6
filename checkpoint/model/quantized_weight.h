// A model's weight as elements and scales, and the values that those stand for.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/safetensors/view.h"
#include "mxq/kernels/format/block_format.h"

namespace mxq::checkpoint {

struct QuantizedWeight {
  bool HasScaleForEachBlock() const;

  // The functions after it require that this has passed.
  absl::Status Check() const;

  // The products, rounded to fp32 and then to `dtype`, which is that or bf16. In bf16 they are
  // stored with no further check, so there a NaN or an Inf is an error.
  View Decoded(Dtype dtype) const;

  // Whether its elements could stay as they are in `wanted`. This may read the scales.
  absl::StatusOr<bool> Fits(const BlockFormat& wanted) const;

  // If so, these are the weight in that format. A NaN is an error.
  View FiniteElements() const;
  View ScalesIn(const BlockFormat& wanted) const;
  absl::StatusOr<std::vector<float>> ReadTensorScales(bool inverted = false) const;

  // The largest of `input_scales`, as a factor for quantized activations.
  absl::StatusOr<std::optional<float>> ReadInputScale() const;

  // An error if a value would decode to Inf in `dtype`. Rounding can carry one past the largest of
  // its type. mxq saturates that on decoding, but engines do not.
  absl::Status CheckFiniteIn(Dtype dtype) const;

  // `elements`, `scales` and any `tensor_scales`.
  std::vector<const StoredTensor*> tensors() const;

  Format format;
  std::vector<int64_t> shape;  // Of the values: one matrix or several, with blocks along the rows.
  StoredTensor elements;
  StoredTensor scales;                        // In U8 they are exponents, as in F8_E8M0.
  BlockShape block;                           // That of block-FP8 may be any, or all.
  std::optional<StoredTensor> tensor_scales;  // For equal shares of all rows.
  bool are_inverted = false;                  // Those are.
  std::optional<StoredTensor> input_scales;   // Fixed ones, for activations.
};

}  // namespace mxq::checkpoint
