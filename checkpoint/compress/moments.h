// Adam's two moments: which tensors they are, and what rounding them does to its step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/kernels/format/statistics.h"

namespace mxq::checkpoint {

struct Moment {
  bool is_second = false;
  std::string partner;   // The name that the other would have.
  bool is_sure = false;  // If not, it is a moment only if the other is there.
};

// By its name alone.
std::optional<Moment> AsMoment(const std::string& name);

// The same values of one of the two.
struct MomentChunk {
  StoredType type = StoredType::kF32;
  std::span<const std::byte> values;  // Empty if that moment was not found.
  bool is_rounded = false;            // To e8m3.
};

// The error of m / (sqrt(v) + 1e-8). Without `first`, m is sqrt(v); without `second`, v is 1.
DirectionStatistics MeasureStep(const MomentChunk& first, const MomentChunk& second);

}  // namespace mxq::checkpoint
