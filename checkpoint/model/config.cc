#include "mxq/checkpoint/model/config.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "mxq/base/json.h"
#include "mxq/checkpoint/json_tokens.h"
#include "mxq/kernels/plan/plan.h"
#include "mxq/base/status.h"
#include "re2/re2.h"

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

// The settings of the language model, if they stand apart.
const Json& TextPart(const Json& config) {
  const Json& outer =
      Member(config, "thinker_config").is_object() ? config["thinker_config"] : config;
  const Json& text = Member(outer, "text_config");
  return text.is_object() ? text : Member(config, "decoder");
}

std::optional<int64_t> HiddenSizeOf(const Json& config) {
  for (const Json* level : {&TextPart(config), &config}) {
    if (const auto size = CountMember(*level, "hidden_size"); size.ok()) return *size;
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

std::string WithMember(std::string text, std::string_view key, const std::string& json) {
  if (FindValue(text, key).empty()) {
    const size_t last = text.find_last_not_of(" \t\n", text.rfind('}') - 1);
    const char* separator = text[last] == '{' ? "" : ",";
    text.insert(last + 1, absl::StrFormat("%s\n  \"%s\": null", separator, std::string(key)));
  }
  return Replaced(text, FindValue(text, key), json, "  ");
}

// `value` is a part of `text`. Its key goes with it, and so does one comma beside them.
std::string WithoutMember(const std::string& text, std::string_view value) {
  const size_t colon = text.rfind(':', value.data() - text.data());
  size_t start = text.find_last_not_of(" \t\n", text.rfind('"', text.rfind('"', colon) - 1) - 1);
  size_t end = value.data() - text.data() + value.size();
  if (text[start] == '{') {
    ++start;
    if (const size_t next = text.find_first_not_of(" \t\n", end); text[next] == ',') end = next + 1;
  }
  return std::string(text).erase(start, end - start);
}

std::string Without(std::string text, std::string_view key) {
  while (true) {
    std::string_view value = FindValue(text, key);
    if (value.empty()) value = FindValue(FindValue(text, "text_config"), key);
    if (value.empty()) return text;
    text = WithoutMember(text, value);
  }
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(AsStrictJson(text)));
  std::erase(text, '\r');
  const Json& quantization = Setting(json, "quantization_config");
  return ModelConfig{.text = std::move(text),
                     .model_type = StringMember(json, "model_type").value_or(""),
                     .text_model_type = StringMember(TextPart(json), "model_type").value_or(""),
                     .hidden_size = HiddenSizeOf(json),
                     .dialect = DialectOf(quantization),
                     .block_fp8 = BlockFp8Of(quantization)};
}

std::string WithQuantizationConfig(std::string text, const std::string& json) {
  text = Without(std::move(text), "compression_config");  // An older name for the same.
  // Some engines look in the language model's settings first, so no old one may stay there.
  const std::string_view inner = FindValue(FindValue(text, "text_config"), kQuantizationConfig);
  if (inner.starts_with('{')) text = Replaced(text, inner, json, "    ");
  return WithMember(std::move(text), kQuantizationConfig, json);
}

std::string WithoutQuantizationConfig(std::string text) {
  return Without(std::move(text), kQuantizationConfig);
}

std::string WithDtype(std::string text, const std::string& dtype, bool add) {
  static const RE2 kSetting(R"re(("(?:torch_)?dtype"\s*:\s*)"(?:b?float16|float32|float64)")re");
  const std::string json = Dump(dtype);
  RE2::GlobalReplace(&text, kSetting, "\\1" + json);
  const bool has_one = FindValue(text, "dtype") == json || FindValue(text, "torch_dtype") == json;
  return add && !has_one ? WithMember(std::move(text), "dtype", json) : text;
}

}  // namespace mxq::checkpoint
