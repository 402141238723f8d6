// A Hugging Face model's config.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/dialect.h"

namespace mxq::checkpoint {

inline constexpr char kConfigName[] = "config.json";

// A multimodal model's sizes are those of its language model.
struct ModelConfig {
  std::string text;             // As read, but with Unix line ends.
  std::string model_type;       // Empty if it has none.
  std::string text_model_type;  // Likewise.
  std::optional<int64_t> hidden_size;
  bool has_encoder = false;  // One that runs by itself, before a decoder.

  // How the model is said to be quantized, where mxq can read it.
  std::optional<Dialect> dialect;
  std::optional<BlockShape> fp8_block;  // Of block-FP8, where it is given.
  bool is_rotated = false;
  bool quantizes_kv_cache = false;
};

// Also takes Python's NaN and Infinity, which are not JSON.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string text);

// ModelOpt may leave all that to a file of its own, of which `text` is the text.
absl::StatusOr<ModelConfig> WithModelOptConfig(ModelConfig config, const std::string& text);

// These edit a config's text, and leave the rest letter for letter.
std::string WithQuantizationConfig(std::string text, const std::string& json);
std::string WithoutQuantizationConfig(std::string text);

// Changes each float type that it gives the model or a part. If it gives none, `add` adds one.
std::string WithDtype(std::string text, Dtype dtype, bool add);

}  // namespace mxq::checkpoint
