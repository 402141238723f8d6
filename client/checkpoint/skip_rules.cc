#include "mxq/client/checkpoint/skip_rules.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

// When the ignore list gets a rule's pattern, besides the names that it matched.
enum class ListPattern : uint8_t {
  kNever,
  kIfMatched,  // Engines load these modules under other names.
  kAlways,     // A tied head is in no file, and gives NaN unless it is listed.
};

struct SkipRule {
  const char* reason;
  LazyRE2 modules;
  ListPattern list_pattern = ListPattern::kNever;
};

// The first rule that matches a module gives the reason.
const SkipRule kSkipRules[] = {
    {"vision",
     {R"((.*\.)?(visual|vision_tower|vision_model|multi_modal_projector|embed_vision)(\..*)?$)"},
     ListPattern::kIfMatched},
    {"multi-token prediction", {R"((.*\.)?(mtp|eh_proj)(\..*)?$)"}, ListPattern::kIfMatched},
    {"head",
     {R"((.*\.)?(\w*lm_head(\..*)?|embed_out|output_layer|output_projection|proj_out|)"
      R"(vocab_projector|decoder)$|output$)"},
     ListPattern::kAlways},
    {"embedding",
     {R"((.*\.)?(\w*embed\w*(\..*)?|\w*_emb|wte|wpe|shared|relative_attention_bias)$)"}},
    {"router", {R"((.*\.)?(router(\..*)?|gate|shared_expert_gate)$)"}, ListPattern::kIfMatched},
    {"norm", {R"((.*\.)?\w*[Nn]orm\w*$)"}},
    {"sensitive projection", {R"((.*\.)?(in_proj_a|in_proj_b|weights_proj)$)"}},
};

// Engines load each of these sets as one tensor. The first group is what its members share.
const LazyRE2 kFusedSets[] = {
    {R"((.*\.experts\.)\d+\..*)"},
    {R"((.*\.)(?:[qkv]_proj|[qkv]|w[qkv]|query|key|value))"},
    {R"((.*\.)(?:q_a_proj|kv_a_proj_with_mqa))"},
    {R"((.*\.)(?:gate_proj|up_proj|w1|w3|wi_0|wi_1))"},
};

// "M" for "M.weight".
std::string ModuleOf(const std::string& weight) {
  return weight.substr(0, weight.size() - kWeightSuffix.size());
}

// Catches an embedding or a head of any name. Within a numbered layer, the size is a coincidence.
bool SpansVocabulary(const TensorHeader& matrix, const ModelConfig& config) {
  static const RE2 kLayerNumber(R"(\.\d+\.)");
  return matrix.shape[0] == config.vocab_size && !RE2::PartialMatch(matrix.name, kLayerNumber);
}

std::optional<std::string> ReasonToSkip(const TensorHeader& matrix, const ModelConfig& config,
                                        IgnoreList& ignore) {
  const std::string module_name = ModuleOf(matrix.name);
  for (const SkipRule& rule : kSkipRules) {
    if (!RE2::FullMatch(module_name, *rule.modules)) continue;
    if (rule.list_pattern == ListPattern::kIfMatched)
      ignore.patterns.insert(rule.modules->pattern());
    return rule.reason;
  }
  if (SpansVocabulary(matrix, config)) return "embedding";
  if (!AsDType(matrix.type)) return "not bf16, f16 or f32";
  if (matrix.shape[1] % kBlockSize != 0) return "columns not a multiple of 32";
  return std::nullopt;
}

// A name for the set that `weight` is fused with, if there is one.
std::optional<std::string> FusedSetOf(const std::string& weight) {
  for (const LazyRE2& set : kFusedSets) {
    if (std::string shared; RE2::FullMatch(ModuleOf(weight), *set, &shared)) {
      return shared + set->pattern();
    }
  }
  return std::nullopt;
}

void SkipWholeSets(std::span<const TensorHeader> tensors, Selection& selection) {
  std::map<std::string, std::vector<std::string>> sets;
  for (const TensorHeader& tensor : tensors) {
    if (!IsWeightMatrix(tensor)) continue;
    if (const auto set = FusedSetOf(tensor.name)) sets[*set].push_back(tensor.name);
  }
  const auto is_skipped = [&](const std::string& name) { return selection.skipped.contains(name); };
  for (const auto& [set, members] : sets) {
    if (std::ranges::none_of(members, is_skipped)) continue;
    for (const std::string& name : members) {
      selection.skipped.try_emplace(name, "fused with a skipped weight");
    }
  }
}

}  // namespace

Selection SelectWeights(std::span<const TensorHeader> tensors, const ModelConfig& config) {
  Selection selection = {.ignore = {.modules = {"lm_head"}}};
  for (const SkipRule& rule : kSkipRules) {
    if (rule.list_pattern == ListPattern::kAlways) {
      selection.ignore.patterns.insert(rule.modules->pattern());
    }
  }
  for (const TensorHeader& tensor : tensors) {
    const auto reason = IsWeightMatrix(tensor) ? ReasonToSkip(tensor, config, selection.ignore)
                                               : "not a weight matrix";
    if (reason) selection.skipped[tensor.name] = *reason;
  }
  SkipWholeSets(tensors, selection);
  for (const TensorHeader& tensor : tensors) {
    if (IsWeightMatrix(tensor) && selection.skipped.contains(tensor.name)) {
      selection.ignore.modules.insert(ModuleOf(tensor.name));
    }
  }
  return selection;
}

bool IsWeightMatrix(const TensorHeader& tensor) {
  return tensor.shape.size() == 2 && tensor.name.ends_with(kWeightSuffix);
}

}  // namespace mxq::checkpoint
