#include "mxq/client/checkpoint/convert/description.h"

#include "mxq/client/checkpoint/json.h"
#include "mxq/kernels/plan/info.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr int kIndent = 2;

// Its list takes exact names, and patterns after "re:".
Description CompressedTensors(const IgnoreList& ignore, bool weights_only) {
  constexpr char kFormat[] = "mxfp8-quantized";
  const auto mxfp8 = [](bool dynamic) -> Json {
    return {{"num_bits", 8},
            {"type", "float"},
            {"strategy", "group"},
            {"group_size", kBlockSize},
            {"symmetric", true},
            {"dynamic", dynamic},
            {"scale_dtype", "torch.uint8"}};
  };
  Json group = {
      {"targets", {"Linear"}}, {"format", kFormat}, {"weights", mxfp8(/*dynamic=*/false)}};
  if (!weights_only) group["input_activations"] = mxfp8(/*dynamic=*/true);

  Json ignored = ignore.modules;
  for (const std::string& pattern : ignore.patterns) ignored.push_back("re:" + pattern);

  return {Dump({{"quant_method", "compressed-tensors"},
                {"format", kFormat},
                {"quantization_status", "compressed"},
                {"config_groups", {{"group_0", group}}},
                {"ignore", ignored}},
               kIndent)};
}

// Its list takes substrings and wildcards. "mlp.gat[e]" is a wildcard for "mlp.gate" alone, and
// unlike that name is no substring of "mlp.gate_proj".
Description ModelOpt(const IgnoreList& ignore) {
  std::vector<std::string> excluded;
  for (std::string name : ignore.modules) {
    if (ignore.inside_quantized.contains(name)) {
      size_t last = name.size() - 1;
      while ((name[last] & 0xC0) == 0x80) --last;  // The start of a character in UTF-8.
      name = name.insert(last, "[") + "]";
    }
    excluded.push_back(name);
  }
  const Json producer = {{"name", "mxq"}, {"version", Version()}};
  const Json config = {{"quant_method", "modelopt"},
                       {"quant_algo", "MXFP8"},
                       {"ignore", excluded},
                       {"producer", producer}};
  const Json quantization = {{"quant_algo", "MXFP8"},
                             {"kv_cache_quant_algo", nullptr},
                             {"group_size", kBlockSize},
                             {"exclude_modules", excluded}};
  const Json file = {{"producer", producer}, {"quantization", quantization}};
  return {Dump(config, kIndent), {{kModelOptConfigName, Dump(file, kIndent) + "\n"}}};
}

// It has two lists. transformers reads each entry of the first as a pattern for the start of a
// name, and as a suffix. SGLang looks for each of the second between any two dots of a name.
Description Fp8(const IgnoreList& ignore) {
  Description description;
  std::vector<std::string> not_converted;
  for (const std::string& name : ignore.modules) {
    const auto inside = ignore.inside_quantized.find(name);
    const bool is_inside = inside != ignore.inside_quantized.end();
    const bool is_plain = name.find_first_of(R"(\^$*+?()[]{}|)") == std::string::npos;
    not_converted.push_back(is_plain && !is_inside ? name : RE2::QuoteMeta(name) + "$");
    if (is_inside && inside->second.between_dots) {
      description.warnings.push_back(
          absl::StrFormat("SGLang would take the ignore list's %s to mean %s too, and misread that",
                          Quoted(name), Quoted(inside->second.quantized)));
    }
  }
  not_converted.insert(not_converted.end(), ignore.patterns.begin(), ignore.patterns.end());
  description.quantization_config = Dump({{"quant_method", "mxfp8"},
                                          {"activation_scheme", "dynamic"},
                                          {"fmt", "e4m3"},
                                          {"weight_block_size", {1, kBlockSize}},
                                          {"scale_fmt", "ue8m0"},
                                          {"modules_to_not_convert", not_converted},
                                          {"ignored_layers", ignore.modules}},
                                         kIndent);
  return description;
}

}  // namespace

Description Describe(Dialect dialect, const IgnoreList& ignore, bool weights_only) {
  if (dialect == Dialect::kCompressedTensors) return CompressedTensors(ignore, weights_only);
  Description description = dialect == Dialect::kModelOpt ? ModelOpt(ignore) : Fp8(ignore);
  if (weights_only) {
    description.warnings.push_back(absl::StrFormat(
        "the %s dialect cannot say --weights-only: the engine decides", NameOf(dialect)));
  }
  return description;
}

}  // namespace mxq::checkpoint
