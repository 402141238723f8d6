#include "mxq/checkpoint/selection/ignore_list.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace mxq::checkpoint {
namespace {

using Overlap = IgnoreList::Overlap;

// The shortest start of its name that has none of the main model's repeated layers under it.
std::string RootOf(const ModuleName& name, const Family& family) {
  size_t end = 0;
  const auto leads_to_stack = [&](const std::string& stack) {
    return (stack + ".").starts_with(name.key.substr(0, end + 1));
  };
  do {
    end = name.key.find('.', end + 1);
  } while (end != std::string::npos && std::ranges::any_of(family.stacks, leads_to_stack));
  return name.Fill(name.key.substr(0, end));
}

// It grows each substring only while some listed name starts so, which keeps the time linear.
void FindOverlaps(const std::unordered_set<std::string>& quantized, IgnoreList& ignore) {
  std::unordered_map<std::string_view, bool> is_whole;
  const auto add = [&](const std::set<std::string>& names) {
    for (const std::string_view name : names) {
      for (size_t size = 1; size <= name.size(); ++size) {
        is_whole[name.substr(0, size)] |= size == name.size();
      }
    }
  };
  add(ignore.modules);
  add(ignore.roots);
  for (const auto& [engine, names] : ignore.names) add(names);

  for (const std::string_view name : quantized) {
    for (size_t start = 0; start < name.size(); ++start) {
      for (size_t end = start + 1; end <= name.size(); ++end) {
        const auto found = is_whole.find(name.substr(start, end - start));
        if (found == is_whole.end()) break;
        if (!found->second) continue;
        const bool between_dots =
            (start == 0 || name[start - 1] == '.') && (end == name.size() || name[end] == '.');
        Overlap& overlap = ignore.overlaps[std::string(found->first)];
        overlap = std::max(overlap, between_dots ? Overlap::kBetweenDots : Overlap::kWithinWords);
      }
    }
  }
}

}  // namespace

IgnoreList ListSkipped(std::span<const Linear> linears, const Family& family,
                       const std::set<InferenceEngine>& engines) {
  // A tied head is in no file, and gives NaN unless it is listed.
  IgnoreList ignore = {.modules = {"lm_head"}, .wrappers = family.wrappers};
  for (const InferenceEngine engine : engines) {
    const std::vector<std::string>& outside = family.engines.at(engine).outside;
    ignore.names[engine].insert(outside.begin(), outside.end());
  }
  std::unordered_set<std::string> quantized;
  for (const Linear& linear : linears) {
    if (linear.quantized()) {
      quantized.insert(linear.module);
    } else {
      ignore.modules.insert(linear.module);
    }
    if (!family.IsRepeated(linear.name.key)) {
      ignore.roots.insert(RootOf(linear.name, family));
      continue;
    }
    for (const InferenceEngine engine : engines) {
      for (const std::string& name : linear.NamesIn(family.engines.at(engine))) {
        if (linear.quantized()) {
          quantized.insert(linear.name.wrapping + name);
        } else {
          ignore.names[engine].insert(name);
        }
      }
    }
  }
  FindOverlaps(quantized, ignore);
  return ignore;
}

}  // namespace mxq::checkpoint
