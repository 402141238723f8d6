// Which format each matrix gets, where a model is to have several. Fused ones get the same.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/selection/linear.h"
#include "mxq/checkpoint/tasks/patterns.h"

namespace mxq::checkpoint {

// What FitBits gives the most sensitive layers. It takes any shape, and the most GPUs.
inline constexpr Format kWideFormat = Format::kFp8Channel;

struct LayerFormat {
  // From "REGEX=FORMAT".
  static absl::StatusOr<LayerFormat> Parse(const std::string& text);

  Patterns layers;
  Format format;
};

// A matrix gets the format of the first that matches it, and so do those that it is fused with.
absl::Status AssignFormats(std::span<LayerFormat> formats, const Family& family,
                           std::span<Linear> linears, std::vector<std::string>& warnings);

// Of those that are to be quantized, with their scales.
double MeanBits(std::span<const Linear> linears);

// How far the model's answers move when this tensor has 4 bits.
using Sensitivity = std::function<absl::StatusOr<double>(const std::string& tensor)>;

// Widens those that gain most for their size, for as long as the mean stays within `bits`. It
// leaves those whose format is fixed.
absl::Status FitBits(double bits, const Sensitivity& sensitivity_of, const Family& family,
                     std::span<Linear> linears);

}  // namespace mxq::checkpoint
