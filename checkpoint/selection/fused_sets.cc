#include "mxq/checkpoint/selection/fused_sets.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <utility>

namespace mxq::checkpoint {
namespace {

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  size_t Find(size_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void Join(size_t a, size_t b) { parents_[Find(a)] = Find(b); }

 private:
  std::vector<size_t> parents_;
};

// Matrices that share a place are bound. A module that holds all experts has their downs too, which
// have another shape than their gates.
using Place = std::pair<std::string, std::vector<int64_t>>;

std::vector<Place> PlacesOf(const Linear& linear, const Family& family, Bond bond) {
  const ModuleName& name = linear.name;
  const bool is_per_expert = bond == Bond::kTensorScale;
  std::vector<Place> places;
  if (linear.expert) places.push_back({linear.tensor, {is_per_expert ? *linear.expert : 0}});
  for (const auto& [engine, support] : family.engines) {
    const auto modules = support.names.find(name.key);
    if (modules == support.names.end()) continue;
    for (const std::string& module : modules->second) {
      auto& [path, shape] = places.emplace_back();
      path = NameOf(engine) + name.wrapping + name.Fill(module);
      if (std::ranges::count(module, '#') >= std::ssize(name.numbers)) continue;
      if (bond != Bond::kFormat) shape = linear.shape;
      if (is_per_expert) path += "#" + name.numbers.back();
    }
  }
  return places;
}

}  // namespace

std::vector<FusedSet> FindFusedSets(std::span<const Linear> linears, const Family& family,
                                    Bond bond) {
  DisjointSets joined(linears.size());
  std::map<Place, size_t> firsts;
  for (size_t i = 0; i < linears.size(); ++i) {
    if (!linears[i].quantized()) continue;
    for (Place& place : PlacesOf(linears[i], family, bond))
      joined.Join(i, firsts.try_emplace(std::move(place), i).first->second);
  }
  std::vector<FusedSet> sets;
  std::map<size_t, size_t> set_of_root;
  for (size_t i = 0; i < linears.size(); ++i) {
    if (!linears[i].quantized()) continue;
    const auto [found, is_new] = set_of_root.try_emplace(joined.Find(i), sets.size());
    (is_new ? sets.emplace_back() : sets[found->second]).push_back(i);
  }
  return sets;
}

}  // namespace mxq::checkpoint
