// The layers that an engine must not take for quantized.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>

#include "mxq/checkpoint/selection/linear.h"

namespace mxq::checkpoint {

struct IgnoreList {
  // "a.b" is within words in "a.b_c", and between dots in "a.b.c".
  enum class Overlap : uint8_t { kNone, kWithinWords, kBetweenDots };

  // How a listed name is part of a quantized module's, which loose matching would then catch too.
  Overlap OverlapOf(const std::string& name) const {
    const auto found = overlaps.find(name);
    return found == overlaps.end() ? Overlap::kNone : found->second;
  }

  std::set<std::string> modules;  // As the files name them.
  // The same as each engine names them, without wrapping. A name stands for all that is under it
  // too.
  std::map<InferenceEngine, std::set<std::string>> names;
  std::set<std::string> roots;  // Likewise, of what the files have outside the main model.
  std::set<std::string> wrappers;
  std::map<std::string, Overlap> overlaps;
};

IgnoreList ListSkipped(std::span<const Linear> linears, const Family& family,
                       const std::set<InferenceEngine>& engines);

}  // namespace mxq::checkpoint
