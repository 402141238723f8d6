#include "mxq/checkpoint/selection/description.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/base/json.h"
#include "mxq/checkpoint/selection/ignore_list.h"
#include "mxq/kernels/plan/info.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr int kIndent = 2;

using Overlap = IgnoreList::Overlap;

// All but the files' own names.
std::set<std::string> UnwrappedNames(const IgnoreList& ignore) {
  std::set<std::string> all = ignore.roots;
  for (const auto& [engine, names] : ignore.names) all.insert(names.begin(), names.end());
  return all;
}

// In Python's syntax, to be matched from the start of a name. It is one pattern for all: Python
// caches only 512, and would compile more anew for every module.
std::string PatternOf(const std::set<std::string>& names, const std::set<std::string>& wrappers) {
  const auto any_of = [](const std::set<std::string>& words) {
    return absl::StrJoin(words, "|",
                         [](std::string* out, auto& word) { *out += RE2::QuoteMeta(word); });
  };
  return absl::StrCat("((", any_of(wrappers), R"()\.)*()", any_of(names), R"()(\..*)?$)");
}

std::vector<std::string> PatternsOf(const IgnoreList& ignore) {
  // Whatever is in no numbered layer, such as the head of another task than was surveyed.
  std::vector<std::string> patterns = {R"((?!(.*\.)?\d+\.).*$)"};
  if (const std::set<std::string> names = UnwrappedNames(ignore); !names.empty())
    patterns.push_back(PatternOf(names, ignore.wrappers));
  return patterns;
}

// For the layers in `format`, as the files and each engine name them.
std::string PatternOfFormat(Format format, std::span<const Linear> linears, const Family& family,
                            const std::set<InferenceEngine>& engines) {
  std::set<std::string> all;
  for (const Linear& linear : linears) {
    if (!linear.quantized() || linear.format != format) continue;
    all.insert(linear.name.Fill(linear.name.key));
    for (const InferenceEngine engine : engines) {
      for (std::string& name : linear.NamesIn(family.engines.at(engine)))
        all.insert(std::move(name));
    }
  }
  std::set<std::string> outermost;
  for (const std::string& name : all) {
    if (outermost.empty() || !name.starts_with(*outermost.rbegin() + ".")) outermost.insert(name);
  }
  return PatternOf(outermost, family.wrappers);
}

std::optional<std::string> UnclearToSglang(const IgnoreList& ignore, Overlap from) {
  const auto names = ignore.names.find(InferenceEngine::kSglang);
  if (names == ignore.names.end()) return std::nullopt;
  for (const std::string& name : names->second) {
    if (ignore.OverlapOf(name) >= from) return name;
  }
  return std::nullopt;
}

// Of weights, or of activations that are quantized as they come.
Json ArgumentsOf(const BlockFormat& format, bool of_activations) {
  Json arguments = {{"num_bits", format.element_bits},
                    {"type", "float"},
                    {"strategy", format.has_tensor_scales() ? "tensor_group" : "group"},
                    {"symmetric", true},
                    {"dynamic", of_activations}};
  if (format.block.cols == kWholeRow) {
    arguments["strategy"] = of_activations ? "token" : "channel";
  } else if (format.block.rows > 1 && !of_activations) {
    arguments["strategy"] = "block";
    arguments["block_structure"] = {format.block.rows, format.block.cols};
  } else {
    arguments["group_size"] = format.block.cols;
  }
  if (of_activations && format.has_tensor_scales()) arguments["dynamic"] = "local";
  if (!format.has_float_scales())
    arguments["scale_dtype"] = format.has_tensor_scales() ? "torch.float8_e4m3fn" : "torch.uint8";
  return arguments;
}

Json GroupOf(Format name, const std::string& target, const Activations& activations) {
  const BlockFormat& format = BlockFormatOf(name);
  Json group = {{"targets", {target}},
                {"format", FindScheme(Dialect::kCompressedTensors, name)->label},
                {"weights", ArgumentsOf(format, /*of_activations=*/false)}};
  if (activations.AreQuantizedIn(name))
    group["input_activations"] = ArgumentsOf(format, /*of_activations=*/true);
  return group;
}

// Its lists take exact names, patterns after "re:", and classes, which count last.
Description CompressedTensors(const Json& groups, const IgnoreList& ignore) {
  Json ignored = ignore.modules;
  for (const std::string& pattern : PatternsOf(ignore)) ignored.push_back("re:" + pattern);

  // Unless it is told to now, transformers decodes the weights at the first call of the whole
  // model. generate() calls an encoder before that. But when it is told to, 5.27 takes every weight
  // for one of the first group.
  const bool is_mixed = groups.size() > 1;
  return {Dump({{"quant_method", "compressed-tensors"},
                {"dequantize", !is_mixed},
                {"format", is_mixed ? Json(kMixedLabel) : groups.front()["format"]},
                {"quantization_status", "compressed"},
                {"config_groups", groups},
                {"ignore", ignored}},
               kIndent)};
}

// vLLM reads its list as substrings and as wildcards, and SGLang as names between dots.
// "mlp.gat[e]" is a wildcard for "mlp.gate" alone, and unlike that name is no substring of
// "mlp.gate_proj".
Description ModelOpt(const Scheme& scheme, const IgnoreList& ignore,
                     const Activations& activations) {
  const bool is_w4a4 = scheme.format == Format::kNvfp4 && activations.have_scales;
  const char* const label = is_w4a4 ? kModelOptW4A4Label : scheme.label;
  std::set<std::string> names = UnwrappedNames(ignore);
  names.insert(ignore.modules.begin(), ignore.modules.end());
  std::vector<std::string> excluded;
  for (const std::string& name : names) {
    const Overlap overlap = ignore.OverlapOf(name);
    if (overlap == Overlap::kNone) {
      excluded.push_back(name);
      continue;
    }
    size_t last = name.size() - 1;
    while (last > 0 && (name[last] & 0xC0) == 0x80) --last;  // The start of a character in UTF-8.
    excluded.push_back(std::string(name).insert(last, "[") + "]");
    if (overlap == Overlap::kWithinWords)
      excluded.insert(excluded.end(), {"*." + name, "*." + name + ".*"});
  }
  const Json producer = {{"name", "mxq"}, {"version", Version()}};
  Json config = {{"quant_method", "modelopt"},
                 {"quant_algo", label},
                 {"ignore", excluded},
                 {"producer", producer}};
  Json quantization = {
      {"quant_algo", label}, {"kv_cache_quant_algo", nullptr}, {"exclude_modules", excluded}};
  const BlockFormat& format = BlockFormatOf(scheme.format);
  if (!format.has_float_scales()) quantization["group_size"] = format.block.cols;
  if (format.is_fp4()) config["group_size"] = format.block.cols;
  const Json file = {{"producer", producer}, {"quantization", quantization}};
  return {.quantization_config = Dump(config, kIndent),
          .files = {{kModelOptConfigName, Dump(file, kIndent) + "\n"}},
          .unclear_to_sglang = UnclearToSglang(ignore, Overlap::kWithinWords)};
}

// It has two lists. transformers reads each entry of the first as a pattern for the start of a
// name, and as a suffix. SGLang looks for each of the second between any two dots of a name.
Description Fp8(const Scheme& scheme, const IgnoreList& ignore, bool decodes) {
  std::vector<std::string> not_converted;
  for (const std::string& name : ignore.modules) {
    const bool is_plain = name.find_first_of(R"(\^$*+?()[]{}|)") == std::string::npos &&
                          ignore.OverlapOf(name) == Overlap::kNone;
    not_converted.push_back(is_plain ? name : RE2::QuoteMeta(name) + "$");
  }
  std::ranges::move(PatternsOf(ignore), std::back_inserter(not_converted));
  std::set<std::string> ignored = UnwrappedNames(ignore);
  ignored.insert(ignore.modules.begin(), ignore.modules.end());
  std::erase_if(ignored,
                [&](auto& name) { return ignore.OverlapOf(name) == Overlap::kBetweenDots; });

  const BlockFormat& format = BlockFormatOf(scheme.format);
  Json config = {{"quant_method", scheme.label},
                 {"activation_scheme", "dynamic"},
                 {"fmt", "e4m3"},
                 {"weight_block_size", {format.block.rows, format.block.cols}},
                 {"modules_to_not_convert", not_converted},
                 {"ignored_layers", ignored}};
  if (format.scale == ScaleType::kE8M0) config["scale_fmt"] = "ue8m0";
  if (decodes) config["dequantize"] = true;
  return {.quantization_config = Dump(config, kIndent),
          .unclear_to_sglang = UnclearToSglang(ignore, Overlap::kBetweenDots)};
}

// Engines quantize the experts, and nothing else, whatever its list says.
Description GptOss(const Scheme& scheme, const IgnoreList& ignore) {
  return {
      Dump({{"quant_method", scheme.label}, {"modules_to_not_convert", ignore.modules}}, kIndent)};
}

Description InDialect(const Audience& audience, std::span<const Linear> linears,
                      const Family& family, const Activations& activations) {
  const IgnoreList ignore = ListSkipped(linears, family, audience.engines);
  const std::set<Format> formats = FormatsOf(linears);
  const Dialect dialect = audience.dialect;
  if (dialect == Dialect::kCompressedTensors) {
    Json groups = Json::object();
    std::vector<Format> in_order(formats.begin(), formats.end());
    // SGLang looks for the size of blocks in the group that is for all other layers.
    std::ranges::stable_partition(in_order, [](Format each) { return each == Format::kFp8Block; });
    for (const Format format : in_order) {
      const std::string target =
          groups.empty() ? "Linear"
                         : "re:" + PatternOfFormat(format, linears, family, audience.engines);
      groups.emplace(absl::StrCat("group_", groups.size()), GroupOf(format, target, activations));
    }
    return CompressedTensors(groups, ignore);
  }
  const Scheme& scheme = *FindScheme(dialect, *formats.begin());
  if (dialect == Dialect::kGptOss) return GptOss(scheme, ignore);
  return dialect == Dialect::kModelOpt ? ModelOpt(scheme, ignore, activations)
                                       : Fp8(scheme, ignore, audience.decodes);
}

}  // namespace

Description Describe(const Audience& audience, std::span<const Linear> linears,
                     const Family& family, Activations activations) {
  Description description = InDialect(audience, linears, family, activations);
  if (activations.weights_only && audience.dialect != Dialect::kCompressedTensors) {
    description.warnings.push_back(absl::StrFormat(
        "the %s dialect cannot say --weights-only: the engine decides", NameOf(audience.dialect)));
    activations.weights_only = false;
  }
  description.quantizes_activations = std::ranges::any_of(
      FormatsOf(linears), [&](Format format) { return activations.AreQuantizedIn(format); });
  return description;
}

}  // namespace mxq::checkpoint
