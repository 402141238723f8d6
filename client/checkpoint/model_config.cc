#include "mxq/client/checkpoint/model_config.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/client/checkpoint/json_tokens.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kQuantizationConfig = "\"quantization_config\"";

// Zeros in place of Python's constants, padded so that a syntax error keeps its position.
std::string AsStrictJson(const std::string& text) {
  std::string strict = text;
  JsonTokens tokens(text);
  for (std::string_view token = tokens.Next(); !token.empty(); token = tokens.Next()) {
    if (token == "NaN" || token == "Infinity" || token == "-Infinity") {
      strict.replace(token.data() - text.data(), token.size(),
                     absl::StrFormat("%*d", static_cast<int>(token.size()), 0));
    }
  }
  return strict;
}

// A multimodal model keeps its language model's settings one level down.
const Json& Setting(const Json& config, std::string_view key) {
  const Json& outer = Member(config, key);
  return outer.is_null() ? Member(Member(config, "text_config"), key) : outer;
}

// The first token of the last top-level value with this key. Empty if there is none.
std::string_view FindValue(std::string_view text, std::string_view quoted_key) {
  std::string_view value;
  JsonTokens tokens(text);
  for (std::string_view token = tokens.Next(); !token.empty(); token = tokens.Next()) {
    if (tokens.depth() == 1 && token == quoted_key && tokens.Next() == ":") value = tokens.Next();
  }
  return value;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(AsStrictJson(text)));
  std::erase(text, '\r');
  ModelConfig config = {.text = std::move(text),
                        .model_type = StringMember(json, "model_type").value_or("")};
  if (const Json& size = Setting(json, "vocab_size"); size.is_number_integer()) {
    config.vocab_size = size.get<int64_t>();
  }
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (!Setting(json, key).is_null()) config.quantization_key = key;
  }
  return config;
}

std::string WithQuantizationConfig(const ModelConfig& config, const std::string& json) {
  const std::string value = absl::StrReplaceAll(json, {{"\n", "\n  "}});
  std::string text = config.text;
  if (const std::string_view old = FindValue(config.text, kQuantizationConfig); old == "null") {
    return text.replace(old.data() - config.text.data(), old.size(), value);
  }
  const size_t last = text.find_last_not_of(" \t\n", text.rfind('}') - 1);
  const char* separator = text[last] == '{' ? "" : ",";
  return text.insert(last + 1,
                     absl::StrFormat("%s\n  %s: %s", separator, kQuantizationConfig, value));
}

}  // namespace mxq::checkpoint
