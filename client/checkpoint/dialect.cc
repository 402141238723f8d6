#include "mxq/client/checkpoint/dialect.h"

#include <iterator>

#include "mxq/client/checkpoint/json.h"

namespace mxq::checkpoint {
namespace {

std::string CompressedTensorsConfig(const IgnoreList& ignore, bool weights_only) {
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

  return Dump({{"quant_method", "compressed-tensors"},
               {"format", kFormat},
               {"quantization_status", "compressed"},
               {"config_groups", {{"group_0", group}}},
               {"ignore", ignored}},
              /*indent=*/2);
}

constexpr DialectRules kRules[] = {
    {.scales_suffix = "_scale", .quantization_config = CompressedTensorsConfig},
};
static_assert(std::size(kRules) == EnumNames<Dialect>::kNames.size());

}  // namespace

const DialectRules& RulesOf(Dialect dialect) { return kRules[static_cast<size_t>(dialect)]; }

}  // namespace mxq::checkpoint
