// A Hugging Face model's config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/model/dialect.h"

namespace mxq::checkpoint {

inline constexpr char kConfigName[] = "config.json";

// The values that share one scale.
struct BlockShape {
  int64_t rows = 1;
  int64_t cols = kBlockSize;
};

// A multimodal model's sizes are those of its language model.
struct ModelConfig {
  std::string text;              // As read, but with Unix line ends.
  std::string model_type;        // Empty if it has none.
  std::string text_model_type;   // Likewise.
  std::set<int64_t> table_rows;  // Of embeddings and heads: the vocabulary's size, and the like.
  std::optional<int64_t> hidden_size;
  std::optional<int64_t> experts;
  std::optional<int64_t> expert_size;  // The intermediate size of one expert.

  // If the model is already quantized: the key that says so, and how, where mxq can read it.
  std::optional<std::string> quantization_key;
  std::optional<Dialect> dialect;
  std::optional<BlockShape> block_fp8;
};

// Also takes Python's NaN and Infinity, which are not JSON.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string text);

// The config's text with `json` as its quantization_config. The rest stays letter for letter.
std::string WithQuantizationConfig(const ModelConfig& config, const std::string& json);

}  // namespace mxq::checkpoint
