#include "mxq/checkpoint/model/config.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/kernels/plan/plan.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kQuantizationConfig = "quantization_config";

// Zeros in place of Python's constants, and as long, so that all else keeps its position.
std::string AsStrictJson(std::string text) {
  static const RE2 kStringOrConstant(R"re("(?:[^"\\]|\\.)*"?|\b(?:NaN|Infinity)\b)re", RE2::Latin1);
  if (!absl::StrContains(text, "NaN") && !absl::StrContains(text, "Infinity")) return text;
  re2::StringPiece found(text.data(), 0);
  while (kStringOrConstant.Match(text, found.end() - text.data(), text.size(), RE2::UNANCHORED,
                                 &found, 1)) {
    if (found[0] == '"') continue;
    const size_t at = found.data() - text.data();
    std::fill_n(&text[at], found.size(), '0');
    text[at + 1] = '.';
  }
  return text;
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

std::optional<BlockShape> BlockIn(const Json& settings, const std::string& key) {
  const auto block = CountsMember(settings, key);
  if (!block.ok() || block->size() != 2 || std::ranges::min(*block) == 0 ||
      std::ranges::max(*block) > kMaxValues) {
    return std::nullopt;
  }
  return BlockShape{block->front(), block->back()};
}

std::optional<BlockShape> Fp8BlockOf(const Json& quantization) {
  if (Member(quantization, "quant_method") == "fp8")
    return BlockIn(quantization, "weight_block_size");
  for (const Json& group : Member(quantization, "config_groups")) {
    if (const auto block = BlockIn(Member(group, "weights"), "block_structure")) return block;
  }
  return std::nullopt;
}

bool IsLabel(Dialect dialect, const Json& label) {
  return std::ranges::any_of(kSchemes, [&](const Scheme& scheme) {
    return scheme.dialect == dialect && label == scheme.label;
  });
}

std::optional<Dialect> ModelOptIn(const Json& settings) {
  const Json& algorithm = Member(settings, "quant_algo");
  const bool is_read = IsLabel(Dialect::kModelOpt, algorithm) || algorithm == kModelOptW4A4Label;
  if (!is_read || !Member(settings, "weight_scale_encoding").is_null()) return std::nullopt;
  return Dialect::kModelOpt;
}

bool QuantizesKvCache(const Json& settings) {
  return !Member(settings, "kv_cache_scheme").empty() ||
         !Member(settings, "kv_cache_quant_algo").empty();
}

std::optional<Dialect> DialectOf(const Json& quantization) {
  const Json& method = Member(quantization, "quant_method");
  if (method == "compressed-tensors") {
    const Json& label = Member(quantization, "format");
    const bool is_read = IsLabel(Dialect::kCompressedTensors, label) || label == kMixedLabel ||
                         label == "naive-quantized";
    return is_read ? std::optional(Dialect::kCompressedTensors) : std::nullopt;
  }
  if (method == "modelopt" || method == "modelopt_fp4") return ModelOptIn(quantization);
  if (IsLabel(Dialect::kGptOss, method)) return Dialect::kGptOss;
  const bool has_blocks = method == "fp8" && Fp8BlockOf(quantization) &&
                          Member(quantization, "activation_scheme") != "static";
  return has_blocks || method == "mxfp8" ? std::optional(Dialect::kFp8) : std::nullopt;
}

// Where a member stands in a config's text, as in MemberText.
struct MemberPlace {
  size_t begin;
  size_t value;
  size_t end;
};

// The last member with `key`: at the top, or in the object that has the key `within`.
std::optional<MemberPlace> FindMember(const std::string& text, std::string_view key,
                                      std::string_view within = "") {
  const auto last_in = [](std::string_view object, std::string_view wanted) {
    MemberText last;
    const auto keep = [&](const MemberText& member) {
      if (member.key == wanted) last = member;
      return absl::OkStatus();
    };
    ScanMembers(object, keep).IgnoreError();  // What is no object has no members.
    return last;
  };
  const std::string strict = AsStrictJson(text);
  const MemberText found =
      last_in(within.empty() ? std::string_view(strict) : last_in(strict, within).value, key);
  if (found.value.empty()) return std::nullopt;
  const size_t value = found.value.data() - strict.data();
  const size_t end = value + found.value.size();
  return MemberPlace{end - found.whole.size(), value, end};
}

void SetValue(std::string& text, const MemberPlace& member, const std::string& json,
              const std::string& indent) {
  text.replace(member.value, member.end - member.value,
               absl::StrReplaceAll(json, {{"\n", "\n" + indent}}));
}

std::string WithMember(std::string text, std::string_view key, const std::string& json) {
  if (!FindMember(text, key)) {
    const size_t last = text.find_last_not_of(" \t\n", text.rfind('}') - 1);
    const char* separator = text[last] == '{' ? "" : ",";
    text.insert(last + 1, absl::StrFormat("%s\n  \"%s\": null", separator, std::string(key)));
  }
  SetValue(text, *FindMember(text, key), json, "  ");
  return text;
}

// Each member takes the comma before it along, and the first the one after it.
std::string Without(std::string text, std::string_view key) {
  for (const std::string_view within : {"", "text_config"}) {
    while (std::optional<MemberPlace> member = FindMember(text, key, within)) {
      const size_t next = text.find_first_not_of(" \t\n", member->end);
      if (text[member->begin - 1] == '{' && text[next] == ',') member->end = next + 1;
      text.erase(member->begin, member->end - member->begin);
    }
  }
  return text;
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
                     .has_encoder = Member(json, "is_encoder_decoder") == true ||
                                    Member(TextPart(json), "is_encoder_decoder") == true,
                     .dialect = DialectOf(quantization),
                     .fp8_block = Fp8BlockOf(quantization),
                     .is_rotated = !Member(quantization, "transform_config").empty(),
                     .quantizes_kv_cache = QuantizesKvCache(quantization)};
}

absl::StatusOr<ModelConfig> WithModelOptConfig(ModelConfig config, const std::string& text) {
  MXQ_ASSIGN_OR_RETURN(const Json json, ParseObject(AsStrictJson(text)));
  const Json& settings = Member(json, "quantization");
  config.dialect = config.dialect ? config.dialect : ModelOptIn(settings);
  config.quantizes_kv_cache |= QuantizesKvCache(settings);
  return config;
}

std::string WithQuantizationConfig(std::string text, const std::string& json) {
  text = Without(std::move(text), "compression_config");  // An older name for the same.
  // Some engines look in the language model's settings first, so no old one may stay there.
  const std::optional<MemberPlace> inner = FindMember(text, kQuantizationConfig, "text_config");
  if (inner && text[inner->value] == '{') SetValue(text, *inner, json, "    ");
  return WithMember(std::move(text), kQuantizationConfig, json);
}

std::string WithoutQuantizationConfig(std::string text) {
  return Without(std::move(text), kQuantizationConfig);
}

std::string WithDtype(std::string text, Dtype dtype, bool add) {
  static const RE2 kSetting(R"re(("(?:torch_)?dtype"\s*:\s*)"(?:b?float16|float32|float64)")re");
  constexpr std::array kTorchNames = {"bfloat16", "float16", "float32"};
  const std::string json = Dump(kTorchNames[static_cast<size_t>(dtype)]);
  RE2::GlobalReplace(&text, kSetting, "\\1" + json);
  const auto gives_it = [&](std::string_view key) {
    const std::optional<MemberPlace> member = FindMember(text, key);
    return member && text.compare(member->value, member->end - member->value, json) == 0;
  };
  if (!add || gives_it("dtype") || gives_it("torch_dtype")) return text;
  return WithMember(std::move(text), "dtype", json);
}

}  // namespace mxq::checkpoint
