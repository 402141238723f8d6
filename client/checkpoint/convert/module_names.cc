#include "mxq/client/checkpoint/convert/module_names.h"

#include <algorithm>
#include <deque>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

using Listed = SkipRule::Listed;

// Besides a layer's experts. The first group is what a set's members share.
const LazyRE2 kFusedSets[] = {
    {R"((.*\.|)(?:[qkv]_proj|[qkv]|w[qkv]|query|key|value))"},
    {R"((.*\.|)(?:q_a_proj|kv_a_proj_with_mqa))"},
    {R"((.*\.|)(?:in_proj_qkv|in_proj_z))"},
    {R"((.*\.|)(?:gate_proj|up_proj|w1|w3|wi_0|wi_1))"},
};

// The part that a Linear plays in its layer, as files name it and as loaders do.
struct Role {
  LazyRE2 stored;
  std::vector<std::string> loaded;
};

const Role kRoles[] = {
    {{R"(\.(q_proj|q|wq|query|linear_q|to_q)$)"}, {"q_proj"}},
    {{R"(\.(k_proj|k|wk|key|linear_k|to_k)$)"}, {"k_proj"}},
    {{R"(\.(v_proj|v|wv|value|linear_v|to_v)$)"}, {"v_proj"}},
    {{R"(\.(qkv_proj|qkv|Wqkv|query_key_value|att_proj)$)"},
     {"qkv_proj", "q_proj", "k_proj", "v_proj"}},
    {{R"((\.(o_proj|out_proj|linear_out|attn_out)|(attention|attn)\.(output\.dense|dense|proj|o|wo))$)"},
     {"o_proj", "out_proj"}},
    {{R"(\.(gate_proj|w1)$)"}, {"gate_proj"}},
    {{R"(\.(gate_up_proj|weights_in)$)"}, {"gate_up_proj", "gate_proj", "up_proj"}},
    {{R"(\.(up_proj|w3|fc1|fc11|intermediate\.dense|dense_h_to_4h)$)"}, {"up_proj", "fc1"}},
    {{R"(\.(down_proj|w2|fc2|output\.dense|dense_4h_to_h|weights_out|ff_out)$)"},
     {"down_proj", "fc2"}},
};

bool IsNumber(const std::string& word) { return !word.empty() && absl::ascii_isdigit(word[0]); }

bool IsTower(const std::string& word) {
  static const RE2 kTower("encoder|decoder|tower|audio|speech|talker|predictor");
  return RE2::PartialMatch(word, kTower);
}

}  // namespace

const std::vector<SkipRule>& SkipRules() {
  static const std::vector<SkipRule> kRules = {
      {"vision",
       R"((.*\.)?(visual|vision_tower|vision_model|multi_modal_projector|embed_vision)(\..*)?$)"},
      {"multi-token prediction", R"((.*\.)?(mtp|eh_proj)(\..*)?$)"},
      {"head",
       R"((.*\.)?(\w*lm_heads?(\..*)?|(codec_|ctc_)?head|embed_out|output_layer|output_projection|)"
       R"(proj_out|vocab_projector|decoder|pred_layer\.proj|lm_loss|unembedding_projection)$|)"
       R"(output$|(.*\.)?(bbox|class)_embed(\..*)?$)",
       Listed::kAlways},
      {"embedding",
       R"((.*\.)?(\w*embed\w*(\..*)?|\w*_embs?(\.\d+)?|\w*_tokens?|wte|wpe|shared|codebook|pe_k|)"
       R"(\w*relative_attention_bias|bias_values|query_feat|queries_features|reference_points|)"
       R"(query_\d+_resolution|prompt_ctx|patterns|recycle_disto)$)",
       Listed::kNever},
      {"router", R"((.*\.)?(router(\..*)?|gate|shared_expert_gate)$)"},
      {"norm", R"((.*\.)?\w*[Nn]orm\w*(\.scale|\.shift)?$)", Listed::kNever},
      {"sensitive projection", R"((.*\.)?(in_proj_a|in_proj_b|weights_proj)$)"},
  };
  return kRules;
}

const SkipRule* RuleFor(const std::string& module) {
  static const std::deque<RE2> kCompiled = [] {
    std::deque<RE2> compiled;
    for (const SkipRule& rule : SkipRules()) compiled.emplace_back(rule.pattern);
    return compiled;
  }();
  for (size_t i = 0; i < kCompiled.size(); ++i) {
    if (RE2::FullMatch(module, kCompiled[i])) return &SkipRules()[i];
  }
  return nullptr;
}

std::optional<std::string> ExpertsOf(const std::string& module) {
  constexpr std::string_view kExperts = ".experts";
  const size_t start = ("." + module).rfind(std::string(kExperts) + ".");
  if (start == std::string::npos) return std::nullopt;
  return module.substr(0, start + kExperts.size() - 1);
}

std::optional<std::string> FusedSetOf(const std::string& module) {
  if (auto experts = ExpertsOf(module)) return experts;
  for (const LazyRE2& set : kFusedSets) {
    if (std::string shared; RE2::FullMatch(module, *set, &shared)) return shared + set->pattern();
  }
  return std::nullopt;
}

NameParts::NameParts(std::string_view module) {
  const std::vector<std::string> words = absl::StrSplit(std::string(module), '.');
  leaf = words.back();
  std::ranges::copy_if(words, std::back_inserter(numbers), IsNumber);
  const auto first_number = std::ranges::find_if(words, IsNumber);
  if (first_number == words.begin()) return;
  const auto start = first_number - 1;
  stem = absl::StrJoin(start, words.end(), ".");
  const auto found = std::find_if(std::make_reverse_iterator(start), words.rend(), IsTower);
  if (found != words.rend()) tower = *found;
}

std::vector<std::string> LoadedLeavesOf(const std::string& module) {
  for (const Role& role : kRoles) {
    if (RE2::PartialMatch(module, *role.stored)) return role.loaded;
  }
  return {module.substr(module.rfind('.') + 1)};
}

}  // namespace mxq::checkpoint
