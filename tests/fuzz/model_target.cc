// The input is a config, an index that may be empty, and the one shard's tensors, with zero bytes
// between the three.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "mxq/checkpoint/convert/conversion.h"
#include "mxq/checkpoint/convert/reversal.h"
#include "mxq/checkpoint/inspect/inspection.h"
#include "mxq/checkpoint/model/folder.h"
#include "mxq/checkpoint/model/index.h"
#include "mxq/tests/fuzz/checks.h"
#include "mxq/tests/fuzz/files.h"
#include "mxq/tests/fuzz/targets.h"

namespace mxq::fuzz {
namespace {

using checkpoint::Dialect;
using checkpoint::ModelConfig;
using checkpoint::Path;

// The config is edited as text, so read the result again.
void CheckEditing(const ModelConfig& config) {
  const ModelConfig edited = Must(checkpoint::ParseModelConfig(
      checkpoint::WithQuantizationConfig(config.text, "{\n\"quant_method\": \"mxfp8\"\n}")));
  MXQ_REQUIRE(edited.dialect == Dialect::kFp8 && !edited.fp8_block);
  MXQ_REQUIRE(edited.model_type == config.model_type && edited.hidden_size == config.hidden_size);
  const ModelConfig restored = Must(checkpoint::ParseModelConfig(checkpoint::WithDtype(
      checkpoint::WithoutQuantizationConfig(edited.text), Dtype::kBf16, /*add=*/true)));
  MXQ_REQUIRE(!restored.dialect && !restored.fp8_block && restored.model_type == config.model_type);
}

bool CheckIndex(const std::string& text) {
  const auto weight_map = checkpoint::ParseIndex(text);
  if (!Accepted(weight_map)) return false;
  for (const auto& [tensor, shard] : *weight_map) {
    MXQ_REQUIRE(("/model" / shard).lexically_normal().native().starts_with("/model/"));
    MXQ_REQUIRE(shard.native().find('\0') == std::string::npos);
  }
  MXQ_REQUIRE(Must(checkpoint::ParseIndex(checkpoint::EncodeIndex(*weight_map, 0))) == *weight_map);
  return true;
}

void Convert(const Path& model, size_t tensors, const checkpoint::Scheme& scheme) {
  const Dialect dialect = scheme.dialect;
  auto conversion = checkpoint::PlanConversion(
      model, model / "out",
      {.wishes = {.dialect = dialect, .format = scheme.format}, .guess = true});
  if (!Accepted(conversion)) return;
  MXQ_REQUIRE(Must(checkpoint::ParseModelConfig(conversion->config_text)).dialect == dialect);
  MXQ_REQUIRE(std::ranges::all_of(conversion->warnings, IsPlainLine));
  size_t tasks = conversion->unsharded.size();
  for (auto& [name, plan] : conversion->shards) {
    tasks += plan.tasks.size();
    Must(CarryOut(plan, model / "out"));
  }
  MXQ_REQUIRE(tasks == tensors);
}

}  // namespace

void FuzzModel(std::string_view input) {
  const auto& scheme = checkpoint::kSchemes[input.size() % std::size(checkpoint::kSchemes)];
  const std::string config_text(TakeUntil('\0', input));
  const std::string index(TakeUntil('\0', input));
  const auto config = checkpoint::ParseModelConfig(config_text);
  if (!Accepted(config)) return;
  CheckEditing(*config);
  if (!index.empty() && !CheckIndex(index)) return;

  const Path& model = EmptyFolder();
  const std::vector<checkpoint::TensorHeader> tensors = TensorsOf(input);
  if (tensors.empty() || !PutTensors(model / checkpoint::kLoneShardName, tensors, {})) return;
  Put(model / checkpoint::kConfigName, config_text);
  if (config->dialect) {
    Accepted(checkpoint::PlanInspection(model, std::nullopt));
    if (auto reversal = checkpoint::PlanReversal(model, model / "out", {}); Accepted(reversal)) {
      for (auto& [name, plan] : reversal->shards) Accepted(CarryOut(plan, model / "out"));
    }
    std::filesystem::remove(model / "out");
  }
  Convert(model, tensors.size(), scheme);
}

}  // namespace mxq::fuzz
