#include "mxq/client/checkpoint/model/config.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "mxq/client/checkpoint/json.h"
#include "mxq/client/checkpoint/json_tokens.h"
#include "mxq/kernels/plan/plan.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kQuantizationConfig = "quantization_config";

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

std::optional<int64_t> SizeSetting(const Json& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    for (const Json* level : {&Member(config, "text_config"), &config}) {
      if (const auto size = CountMember(*level, key); size.ok()) return *size;
    }
  }
  return std::nullopt;
}

std::optional<Dialect> DialectOf(const Json& quantization) {
  const Json& method = Member(quantization, "quant_method");
  if (method == "compressed-tensors" && Member(quantization, "format") == "mxfp8-quantized") {
    return Dialect::kCompressedTensors;
  }
  if (method == "modelopt" && Member(quantization, "quant_algo") == "MXFP8") {
    return Dialect::kModelOpt;
  }
  return method == "mxfp8" ? std::optional(Dialect::kFp8) : std::nullopt;
}

// Static activation scales have no place in MXFP8, so such a model does not count.
std::optional<BlockShape> BlockFp8Of(const Json& quantization) {
  const auto block = CountsMember(quantization, "weight_block_size");
  if (Member(quantization, "quant_method") != "fp8" ||
      Member(quantization, "activation_scheme") == "static" || !block.ok() || block->size() != 2 ||
      std::ranges::min(*block) == 0 || std::ranges::max(*block) > kMaxValues) {
    return std::nullopt;
  }
  return BlockShape{block->front(), block->back()};
}

// The text of the last value with this key in the object `text`. Empty if there is none.
std::string_view FindValue(std::string_view text, std::string_view key) {
  std::string_view value;
  JsonTokens tokens(text);
  for (std::string_view token = tokens.Next(); !token.empty(); token = tokens.Next()) {
    if (tokens.depth() != 1 || !token.starts_with('"')) continue;
    // A key may be spelled with escapes.
    const Json word = Json::parse(token, nullptr, /*allow_exceptions=*/false);
    if (word == key && tokens.Next() == ":") value = tokens.NextValue();
  }
  return value;
}

// `text` with `json` in place of `old`, which is a part of it.
std::string Replaced(const std::string& text, std::string_view old, const std::string& json,
                     const std::string& indent) {
  return std::string(text).replace(old.data() - text.data(), old.size(),
                                   absl::StrReplaceAll(json, {{"\n", "\n" + indent}}));
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(AsStrictJson(text)));
  std::erase(text, '\r');
  const Json& quantization = Setting(json, "quantization_config");
  ModelConfig config = {
      .text = std::move(text),
      .model_type = StringMember(json, "model_type").value_or(""),
      .text_model_type = StringMember(Member(json, "text_config"), "model_type").value_or(""),
      .hidden_size = SizeSetting(json, {"hidden_size"}),
      .experts = SizeSetting(json, {"num_experts", "num_local_experts", "n_routed_experts"}),
      .expert_size = SizeSetting(json, {"moe_intermediate_size", "intermediate_size"}),
      .dialect = DialectOf(quantization),
      .block_fp8 = BlockFp8Of(quantization)};
  for (const char* key : {"vocab_size", "num_queries"}) {
    if (const auto rows = SizeSetting(json, {key})) config.table_rows.insert(*rows);
  }
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (!Setting(json, key).is_null()) config.quantization_key = key;
  }
  return config;
}

std::string WithQuantizationConfig(const ModelConfig& config, const std::string& json) {
  std::string text = config.text;
  // Some engines look in the language model's settings first, so no old one may stay there.
  const std::string_view inner = FindValue(FindValue(text, "text_config"), kQuantizationConfig);
  if (inner.starts_with('{')) text = Replaced(text, inner, json, "    ");
  if (FindValue(text, kQuantizationConfig).empty()) {
    const size_t last = text.find_last_not_of(" \t\n", text.rfind('}') - 1);
    const char* separator = text[last] == '{' ? "" : ",";
    text.insert(last + 1, absl::StrFormat("%s\n  \"%s\": null", separator, kQuantizationConfig));
  }
  return Replaced(text, FindValue(text, kQuantizationConfig), json, "  ");
}

}  // namespace mxq::checkpoint
