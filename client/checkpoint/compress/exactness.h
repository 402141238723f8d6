// Which tensors are not safe in MXFP8.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "mxq/client/checkpoint/tensor.h"
#include "mxq/kernels/format/statistics.h"

namespace mxq::checkpoint {

// Why a tensor stays exact, if its header tells.
std::optional<std::string> ReasonToKeep(const StoredTensor& tensor);

// Likewise, once all of it has been quantized.
std::optional<std::string> ReasonToKeep(const Statistics& statistics, bool has_negative);

// −0 is not negative.
bool HasNegative(std::span<const std::byte> values, Dtype dtype);

}  // namespace mxq::checkpoint
