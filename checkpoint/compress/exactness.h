// Which tensors are not safe in MXFP8.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "mxq/checkpoint/safetensors/tensor.h"
#include "mxq/kernels/format/statistics.h"

namespace mxq::checkpoint {

// Why a tensor stays exact, if its header tells.
std::optional<std::string> ReasonToKeep(const TensorHeader& tensor);

// Those of the reasons that hold for any rounding, even where no value shares a scale.
std::optional<std::string> ReasonNeverToRound(const TensorHeader& tensor);

// What a tensor's values show of how rounding would harm it. The error itself does not show that:
// beside a mask, the loss of all other values is 0.00%.
class ValueSurvey {
 public:
  ValueSurvey() = default;
  ValueSurvey(const TensorHeader& tensor, std::span<const std::byte> chunk);

  // Adds a chunk's.
  ValueSurvey& operator+=(const ValueSurvey& other);

  // Once all of the tensor has been surveyed, and quantized with these statistics.
  std::optional<std::string> ReasonToKeep(const Statistics& statistics) const;

  bool has_negative() const { return has_negative_; }

 private:
  // Of a sample of the pairs along one axis.
  struct Neighbours {
    int64_t different = 0;
    int64_t close = 0;  // And yet different.
  };

  void Count(std::span<const float> values);
  bool HasToweringValues() const;
  bool HasFineSteps() const;

  int64_t nonzero_ = 0;
  bool has_negative_ = false;
  bool has_fraction_ = false;
  std::array<bool, 256> has_exponent_ = {};  // As in fp32.
  std::vector<Neighbours> neighbours_;
};

}  // namespace mxq::checkpoint
