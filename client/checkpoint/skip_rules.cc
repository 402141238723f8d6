#include "mxq/client/checkpoint/skip_rules.h"

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

// When the ignore list gets a rule's pattern, besides the names that it matched.
enum class ListPattern : uint8_t {
  kNever,      // So broad that a quantized module could be renamed into it.
  kIfMatched,  // Engines load these modules under other names.
  kAlways,     // A tied head is in no file, and gives NaN unless it is listed.
};

struct SkipRule {
  const char* reason;
  LazyRE2 modules;
  ListPattern list_pattern = ListPattern::kIfMatched;
};

// The first rule that matches a module gives the reason.
const SkipRule kSkipRules[] = {
    {"vision",
     {R"((.*\.)?(visual|vision_tower|vision_model|multi_modal_projector|embed_vision)(\..*)?$)"}},
    {"multi-token prediction", {R"((.*\.)?(mtp|eh_proj)(\..*)?$)"}},
    {"head",
     {R"((.*\.)?(\w*lm_heads?(\..*)?|(codec_|ctc_)?head|embed_out|output_layer|output_projection|)"
      R"(proj_out|vocab_projector|decoder|pred_layer\.proj|lm_loss|unembedding_projection)$|)"
      R"(output$|(.*\.)?(bbox|class)_embed(\..*)?$)"},
     ListPattern::kAlways},
    {"embedding",
     {R"((.*\.)?(\w*embed\w*(\..*)?|\w*_emb|\w*_tokens?|wte|wpe|shared|codebook|pe_k|)"
      R"(\w*relative_attention_bias|bias_values|query_feat|queries_features|reference_points)$)"},
     ListPattern::kNever},
    {"router", {R"((.*\.)?(router(\..*)?|gate|shared_expert_gate)$)"}},
    {"norm", {R"((.*\.)?\w*[Nn]orm\w*$)"}, ListPattern::kNever},
    {"sensitive projection", {R"((.*\.)?(in_proj_a|in_proj_b|weights_proj)$)"}},
};

// What engines add, drop or reorder as they load: the names above the list of layers.
constexpr char kPrefix[] = R"((?:[^.0-9][^.]*\.)*)";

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

const SkipRule* RuleFor(const std::string& weight) {
  for (const SkipRule& rule : kSkipRules) {
    if (RE2::FullMatch(ModuleOf(weight), *rule.modules)) return &rule;
  }
  return nullptr;
}

const SkipRule* ListedRuleFor(const std::string& weight) {
  const SkipRule* rule = RuleFor(weight);
  return rule != nullptr && rule->list_pattern != ListPattern::kNever ? rule : nullptr;
}

// What a change of prefix leaves of a name: "layers.0.fc" of "model.layers.0.fc", and "fc" of
// "model.fc". None if a rule's pattern lists the module, or if the name starts with a number.
std::optional<std::string> StemOf(const std::string& weight) {
  static const RE2 kStem(absl::StrCat("(?s)", kPrefix, R"(([^.0-9][^.]*(?:\.[0-9].*)?))"));
  std::string stem;
  if (ListedRuleFor(weight) != nullptr) return std::nullopt;
  if (!RE2::FullMatch(ModuleOf(weight), kStem, &stem)) return std::nullopt;
  return stem;
}

std::optional<std::string> ReasonToSkip(const TensorHeader& matrix, const ModelConfig& config) {
  if (const SkipRule* rule = RuleFor(matrix.name)) return rule->reason;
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

// A way in which weights form sets that are quantized whole or not at all.
struct Bond {
  const char* reason;
  std::optional<std::string> (*set_of)(const std::string& weight);
};

constexpr Bond kBonds[] = {
    {"fused with a skipped weight", FusedSetOf},
    // Once two towers are renamed, no pattern can be trusted to match one and spare the other.
    {"named like a skipped weight", StemOf},
};

// Sets overlap, so a weight that one skips can take another set with it.
void SkipWholeSets(std::span<const TensorHeader> tensors, Selection& selection) {
  std::map<const Bond*, std::map<std::string, std::vector<std::string>>> sets;
  std::vector<std::string> pending;
  for (const TensorHeader& tensor : tensors) {
    if (!IsWeightMatrix(tensor)) continue;
    if (selection.skipped.contains(tensor.name)) pending.push_back(tensor.name);
    for (const Bond& bond : kBonds) {
      if (const auto set = bond.set_of(tensor.name)) sets[&bond][*set].push_back(tensor.name);
    }
  }
  for (size_t i = 0; i < pending.size(); ++i) {
    for (const Bond& bond : kBonds) {
      const auto set = bond.set_of(pending[i]);
      if (!set) continue;
      // Emptied, so that each set is walked once.
      for (const std::string& name : std::exchange(sets[&bond][*set], {})) {
        if (selection.skipped.try_emplace(name, bond.reason).second) pending.push_back(name);
      }
    }
  }
}

IgnoreList ListSkipped(std::span<const TensorHeader> tensors, const Selection& selection) {
  IgnoreList ignore = {.modules = {"lm_head"}};
  for (const SkipRule& rule : kSkipRules) {
    if (rule.list_pattern == ListPattern::kAlways) ignore.patterns.insert(rule.modules->pattern());
  }
  std::set<std::string> stems;
  for (const TensorHeader& tensor : tensors) {
    if (!IsWeightMatrix(tensor) || !selection.skipped.contains(tensor.name)) continue;
    ignore.modules.insert(ModuleOf(tensor.name));
    if (const SkipRule* rule = ListedRuleFor(tensor.name)) {
      ignore.patterns.insert(rule->modules->pattern());
    }
    if (const auto stem = StemOf(tensor.name)) stems.insert(RE2::QuoteMeta(*stem));
  }
  // One pattern for all: Python caches only 512, and would compile more anew for every module.
  if (!stems.empty()) {
    ignore.patterns.insert(absl::StrCat(kPrefix, "(", absl::StrJoin(stems, "|"), ")$"));
  }
  return ignore;
}

}  // namespace

Selection SelectWeights(std::span<const TensorHeader> tensors, const ModelConfig& config) {
  Selection selection;
  for (const TensorHeader& tensor : tensors) {
    const auto reason =
        IsWeightMatrix(tensor) ? ReasonToSkip(tensor, config) : "not a weight matrix";
    if (reason) selection.skipped[tensor.name] = *reason;
  }
  SkipWholeSets(tensors, selection);
  selection.ignore = ListSkipped(tensors, selection);
  return selection;
}

bool IsWeightMatrix(const TensorHeader& tensor) {
  return tensor.shape.size() == 2 && tensor.name.ends_with(kWeightSuffix);
}

}  // namespace mxq::checkpoint
