#include "mxq/client/checkpoint/convert/ignore_list.h"

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mxq/client/checkpoint/convert/module_names.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Any run of words that are no numbers: what engines add, drop or reorder as they load.
constexpr char kWords[] = R"((?:[^.0-9][^.]*\.)*)";

// Patterns for where in the model a module is and what it does there, whatever else it is called.
std::vector<std::string> PlacesOf(const NameParts& name, const std::vector<std::string>& leaves) {
  std::vector<std::string> places;
  if (name.numbers.empty() || name.leaf == name.numbers.back()) return places;
  std::string layer;
  for (const std::string& number : name.numbers) {
    absl::StrAppend(&layer, RE2::QuoteMeta(number), R"(\.)", kWords);
  }
  for (const std::string& leaf : leaves) places.push_back(layer + RE2::QuoteMeta(leaf));
  return places;
}

// Makes patterns that match a skipped module however it is renamed, and no quantized one.
class Aliases {
 public:
  explicit Aliases(std::span<const Linear> linears) {
    for (const Linear& linear : linears) {
      if (!linear.quantized()) continue;
      Claim(linear.module);
      if (const auto experts = ExpertsOf(linear.module)) Claim(*experts);
    }
  }

  // `below` is a pattern for what may follow the module's name.
  void Add(const std::string& module, const char* below) {
    const NameParts name(module);
    if (name.stem.empty()) return;
    const std::string tower =
        stems_.contains(name.stem) ? absl::StrCat(RE2::QuoteMeta(name.tower), R"(\.)", kWords) : "";
    aliases_.insert(tower + RE2::QuoteMeta(name.stem) + below);
    for (const std::string& place : PlacesOf(name, LoadedLeavesOf(module))) {
      if (!places_.contains(place)) aliases_.insert(place + below);
    }
  }

  // One pattern for all: Python caches only 512, and would compile more anew for every module.
  void AddTo(std::set<std::string>& patterns) const {
    if (aliases_.empty()) return;
    patterns.insert(absl::StrCat(kWords, "(", absl::StrJoin(aliases_, "|"), ")$"));
  }

 private:
  void Claim(const std::string& module) {
    const NameParts name(module);
    std::vector<std::string> leaves = LoadedLeavesOf(module);
    leaves.push_back(name.leaf);
    stems_.insert(name.stem);
    for (std::string& place : PlacesOf(name, leaves)) places_.insert(std::move(place));
  }

  std::unordered_set<std::string> stems_;   // Of quantized modules.
  std::unordered_set<std::string> places_;  // Likewise.
  std::set<std::string> aliases_;
};

// It grows each substring only while some listed name starts so, which keeps the time linear.
void FindOverlaps(std::span<const Linear> linears, IgnoreList& ignore) {
  std::unordered_map<std::string_view, bool> is_whole;
  for (const std::string_view module : ignore.modules) {
    for (size_t size = 1; size <= module.size(); ++size) {
      is_whole[module.substr(0, size)] |= size == module.size();
    }
  }
  for (const Linear& linear : linears) {
    if (!linear.quantized()) continue;
    const std::string_view name = linear.module;
    for (size_t start = 0; start < name.size(); ++start) {
      for (size_t end = start + 1; end <= name.size(); ++end) {
        const auto found = is_whole.find(name.substr(start, end - start));
        if (found == is_whole.end()) break;
        if (!found->second) continue;
        IgnoreList::Overlap& overlap = ignore.inside_quantized[std::string(found->first)];
        if (overlap.between_dots) continue;
        overlap = {linear.module, (start == 0 || name[start - 1] == '.') &&
                                      (end == name.size() || name[end] == '.')};
      }
    }
  }
}

}  // namespace

IgnoreList ListSkipped(std::span<const Linear> linears) {
  IgnoreList ignore = {.modules = {"lm_head"}};
  for (const SkipRule& rule : SkipRules()) {
    if (rule.listed == SkipRule::Listed::kAlways) ignore.patterns.insert(rule.pattern);
  }
  Aliases aliases(linears);
  for (const Linear& linear : linears) {
    if (linear.quantized()) continue;
    ignore.modules.insert(linear.module);
    // Engines hold a layer's experts in one module, under names of their own.
    const auto experts = ExpertsOf(linear.module);
    const bool is_new = experts && ignore.modules.insert(*experts).second;
    const SkipRule* rule = RuleFor(linear.module);
    if (rule != nullptr && rule->listed != SkipRule::Listed::kNever) {
      ignore.patterns.insert(rule->pattern);
    } else if (!experts) {
      aliases.Add(linear.module, "");
    }
    if (is_new && RuleFor(*experts) == nullptr) aliases.Add(*experts, R"((\..*)?)");
  }
  aliases.AddTo(ignore.patterns);
  FindOverlaps(linears, ignore);
  return ignore;
}

}  // namespace mxq::checkpoint
