#include "mxq/checkpoint/model/family.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace mxq::checkpoint {
namespace {

// Where the number in a word starts: "3" is one, and so is that of "expert_3". Otherwise its end.
size_t NumberIn(std::string_view word) {
  constexpr std::string_view kExpert = "expert_";
  const size_t start = word.starts_with(kExpert) ? kExpert.size() : 0;
  return std::ranges::all_of(word.substr(start), absl::ascii_isdigit) ? start : word.size();
}

}  // namespace

std::string ModuleName::Fill(std::string_view pattern) const {
  std::string name;
  auto number = numbers.begin();
  for (const char letter : pattern) {
    if (letter == '#' && number != numbers.end()) {
      name += *number++;
    } else {
      name += letter;
    }
  }
  return name;
}

ModuleName Family::Parse(std::string_view name) const {
  constexpr std::string_view kWeight = ".weight";
  if (name.ends_with(kWeight)) name.remove_suffix(kWeight.size());
  // A wrapper of a multimodal model may also be the first word of its language model's stack.
  const auto is_in_stack = [&name](const std::string& stack) {
    return name.starts_with(stack) && name.substr(stack.size()).starts_with('.');
  };
  ModuleName parsed;
  for (bool is_last = false; !is_last;) {
    const std::string_view word = name.substr(0, name.find('.'));
    is_last = word.size() == name.size();
    const bool wraps = parsed.key.empty() && !is_last && wrappers.contains(std::string(word)) &&
                       std::ranges::none_of(stacks, is_in_stack);
    name.remove_prefix(word.size() + (is_last ? 0 : 1));
    if (wraps) {
      parsed.wrapping.append(word).append(".");
      continue;
    }
    const size_t number = NumberIn(word);
    parsed.key += word.substr(0, number);
    if (number < word.size()) {
      parsed.numbers.emplace_back(word.substr(number));
      parsed.key += '#';
    }
    if (!is_last) parsed.key += '.';
  }
  return parsed;
}

bool Family::IsRepeated(const std::string& key) const {
  const size_t end = key.find(".#.");
  return end != std::string::npos && stacks.contains(key.substr(0, end));
}

bool Family::Knows(const std::string& key) const {
  return linears.contains(key) || stays.contains(key) || unfit.contains(key) ||
         experts.contains(key) || spellings.contains(key);
}

}  // namespace mxq::checkpoint
