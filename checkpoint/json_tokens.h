// A walk over JSON text, for what a parser cannot do: look before parsing, and edit in place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace mxq::checkpoint {

// Accepts any text, and leaves judging it to the parser.
class JsonTokens {
 public:
  explicit JsonTokens(std::string_view text) : rest_(text) {}

  // A view of the next string (with its quotes), punctuation mark or bare word. Empty at the end.
  std::string_view Next() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const std::string_view token = rest_.substr(0, TokenLength());
    rest_.remove_prefix(token.size());
    if (token == "{" || token == "[") ++depth_;
    if (token == "}" || token == "]") --depth_;
    return token;
  }

  // A view of the next value, with all that is in it.
  std::string_view NextValue() {
    const int outside = depth_;
    const std::string_view first = Next();
    std::string_view last = first;
    while (depth_ > outside && !last.empty()) last = Next();
    return {first.begin(), last.end()};
  }

  // The objects and lists that are open after the last token.
  int depth() const { return depth_; }

 private:
  size_t TokenLength() const {
    if (!rest_.starts_with('"')) return std::max<size_t>(rest_.find_first_of("{}[]:,\" \t\r\n"), 1);
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    return end + 1;
  }

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace mxq::checkpoint
