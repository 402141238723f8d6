// A matrix of the model, which may be the weight of a Linear layer.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "mxq/checkpoint/model/family.h"

namespace mxq::checkpoint {

struct Linear {
  bool quantized() const { return skipped.empty(); }

  // What the engine looks for in the list of modules that stay, without the wrapping.
  std::vector<std::string> NamesIn(const Support& engine) const {
    const auto found = engine.names.find(name.key);
    if (found == engine.names.end()) return {name.Fill(name.key)};
    std::vector<std::string> names;
    for (const std::string& pattern : found->second) names.push_back(name.Fill(pattern));
    return names;
  }

  std::string module;      // "M" for "M.weight".
  std::string tensor;      // What holds it in the source. Fused experts share one.
  ModuleName name;         // With the family's usual key.
  bool respelled = false;  // Whether the source has another, which only transformers reads.
  // Its values, if a user would expect them quantized. A router's, or what --skip names, are not.
  int64_t expected = 0;
  std::string skipped;  // Why it stays unquantized. Empty if it does not.
  Format format = Format::kMxfp8;
  bool is_format_fixed = false;  // By the user, or because engines take no wider one.
  std::vector<int64_t> shape;
  std::optional<int64_t> expert;  // In a tensor of fused ones.
};

// Those that any is to be quantized to.
inline std::set<Format> FormatsOf(std::span<const Linear> linears) {
  std::set<Format> formats;
  for (const Linear& linear : linears) {
    if (linear.quantized()) formats.insert(linear.format);
  }
  return formats;
}

}  // namespace mxq::checkpoint
