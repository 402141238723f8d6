// Stored floats as fp32, for the work that the client does itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/kernels/format/statistics.h"

namespace mxq::checkpoint {

// Whether Widen takes this type: bf16, f16, f32, e4m3 or e8m0.
bool CanWiden(StoredType type);

// Fills `floats` from as many values at `bytes`, which need no alignment. It is exact.
void Widen(StoredType type, const std::byte* bytes, std::span<float> floats);

// The largest magnitude among whole values, without any NaN or Inf.
float LargestFiniteIn(Dtype dtype, std::span<const std::byte> bytes);

// If the two differ in a NaN or an Inf, this counts as one block that is not finite, and no more.
DirectionStatistics MeasureError(std::span<const float> originals, std::span<const float> values);

// The e8m0 that is `scale` exactly, if there is one.
std::optional<std::byte> NarrowToE8M0(float scale);

// The bits of the nearest bf16.
uint16_t NarrowToBf16(float finite);

}  // namespace mxq::checkpoint
