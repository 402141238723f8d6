// A Hugging Face model's config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace mxq::checkpoint {

inline constexpr char kConfigName[] = "config.json";

struct ModelConfig {
  std::string text;        // As read, but with Unix line ends.
  std::string model_type;  // Empty if it has none.
  std::optional<int64_t> vocab_size;
  std::optional<std::string> quantization_key;  // The key that says it is already quantized.
};

// Also takes Python's NaN and Infinity, which are not JSON.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string text);

// The config's text with `json` as its quantization_config. The rest stays letter for letter.
std::string WithQuantizationConfig(const ModelConfig& config, const std::string& json);

}  // namespace mxq::checkpoint
