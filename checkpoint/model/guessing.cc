#include "mxq/checkpoint/model/guessing.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// "layers" and ".#.mlp.up_proj". The second is empty for a key with no number.
std::pair<std::string, std::string> StackAndTail(const std::string& key) {
  const size_t cut = std::min(key.find(".#."), key.size());
  return {key.substr(0, cut), key.substr(cut)};
}

std::vector<std::string> WordsOf(const std::string& name) { return absl::StrSplit(name, '.'); }

// Words that engines have only outside the main model, such as "vision_tower".
std::set<std::string> OutsideWords(const FamilyTable& table) {
  std::set<std::string> words;
  for (const auto& [type, family] : table.families) {
    for (const auto& [engine, support] : family.engines) {
      for (const std::string& name : support.outside) words.insert(WordsOf(name).front());
    }
  }
  for (const auto& [type, family] : table.families) {
    for (const std::string& wrapper : family.wrappers) words.erase(wrapper);
    for (const std::string& stack : family.stacks) {
      for (const std::string& word : WordsOf(stack)) words.erase(word);
    }
  }
  return words;
}

struct Stack {
  int64_t bytes = 0;
  std::set<std::string> tails;
};

// Those that are no towers by their names, and are not small beside the largest of them.
std::map<std::string, Stack> MainStacks(const FamilyTable& table, const ModelTensors& tensors,
                                        const Family& family) {
  std::map<std::string, Stack> stacks;
  for (const auto& [name, tensor] : tensors) {
    auto [stack, tail] = StackAndTail(family.Parse(name).key);
    if (tail.empty() || tensor.stored.shape.size() < 2) continue;
    stacks[stack].bytes += tensor.stored.bytes;
    stacks[stack].tails.insert(std::move(tail));
  }
  const std::set<std::string> outside = OutsideWords(table);
  std::erase_if(stacks, [&](const auto& each) {
    return std::ranges::any_of(WordsOf(each.first), [&](auto& w) { return outside.contains(w); });
  });
  int64_t largest = 0;
  for (const auto& [name, stack] : stacks) largest = std::max(largest, stack.bytes);
  std::erase_if(stacks, [&](const auto& each) { return each.second.bytes < largest / 4; });
  return stacks;
}

// The tails that both have count for a family, and its others against it. Engines break a tie.
std::pair<int64_t, size_t> Likeness(const Family& family, const std::set<std::string>& tails) {
  int64_t score = 0;
  std::set<std::string> found;
  for (const auto& [key, layout] : family.experts) {
    if (tails.contains(StackAndTail(key).second))
      found.insert(layout.into.begin(), layout.into.end());
  }
  for (const std::string& key : family.linears) {
    score += tails.contains(StackAndTail(key).second) || found.contains(key) ? 100 : -1;
  }
  return {std::max<int64_t>(score, 0), family.engines.size()};
}

void AddMoved(const Family& from, const std::string& stack, Family& to) {
  const auto moved = [&](const std::string& key) { return stack + StackAndTail(key).second; };
  to.stacks.insert(stack);
  for (const std::string& key : from.linears) to.linears.insert(moved(key));
  for (const auto& [key, reason] : from.stays) to.stays[moved(key)] = reason;
  for (auto [key, layout] : from.experts) {
    std::ranges::transform(layout.into, layout.into.begin(), moved);
    layout.k = ExpertLayout::Axis::kEither;
    to.experts[moved(key)] = layout;
  }
  for (const auto& [engine, support] : from.engines) {
    Support& target = to.engines[engine];
    target.ways.resize(support.ways.size());
    for (size_t i = 0; i < support.ways.size(); ++i) {
      target.ways[i].formats = support.ways[i].formats;
      target.ways[i].dialect = support.ways[i].dialect;
      target.ways[i].splits_experts = support.ways[i].splits_experts;
      for (const std::string& key : support.ways[i].stays) target.ways[i].stays.insert(moved(key));
    }
    for (const auto& [key, names] : support.names) {
      std::ranges::transform(names, std::back_inserter(target.names[moved(key)]), moved);
    }
  }
}

// By each word of a key within its layer: how many more families have it in Linear layers than in
// other matrices.
std::map<std::string, int> VotesForLinear(const FamilyTable& table) {
  std::map<std::string, int> votes;
  const auto count = [&](const std::string& key, int vote) {
    for (const std::string& word : WordsOf(StackAndTail(key).second)) votes[word] += vote;
  };
  for (const auto& [type, family] : table.families) {
    for (const std::string& key : family.linears) count(key, 1);
    for (const auto& [key, reason] : family.stays) count(key, -1);
    for (const auto& [key, reason] : family.unfit) count(key, -1);
  }
  return votes;
}

}  // namespace

Family NearestFamily(const FamilyTable& table, const ModelTensors& tensors) {
  Family family = {.wrappers = {"model", "language_model"}};
  const std::map<std::string, Stack> stacks = MainStacks(table, tensors, family);
  std::set<std::string> tails;
  for (const auto& [name, stack] : stacks) tails.insert(stack.tails.begin(), stack.tails.end());

  const auto likeness = [&](const auto& each) {
    const bool can_move = each.second.stacks.size() == 1 && !each.second.engines.empty();
    return can_move ? Likeness(each.second, tails) : std::pair<int64_t, size_t>(-1, 0);
  };
  const auto nearest = std::ranges::max_element(table.families, {}, likeness);
  if (nearest == table.families.end()) return family;
  for (const auto& [name, stack] : stacks) AddMoved(nearest->second, name, family);
  family.guess = "it was taken for a " + Quoted(nearest->first);
  return family;
}

void SortUnknownWeights(const FamilyTable& table, const ModelTensors& tensors, bool guess,
                        Family& family) {
  std::map<std::string, int> votes;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.stored.shape.size() != 2 || !name.ends_with(".weight")) continue;
    const std::string key = family.Parse(name).key;
    if (!family.IsRepeated(key) || family.Knows(key)) continue;
    if (votes.empty()) votes = VotesForLinear(table);
    const auto is_against = [&](const std::string& word) { return votes[word] < 0; };
    if (std::ranges::any_of(WordsOf(StackAndTail(key).second), is_against)) {
      family.stays[key] = "named as no Linear is";
    } else if (guess) {
      family.linears.insert(key);
      if (family.guess.empty()) family.guess = Quoted(name) + " was taken for a Linear";
    }
  }
}

}  // namespace mxq::checkpoint
