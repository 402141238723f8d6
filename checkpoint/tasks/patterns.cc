#include "mxq/checkpoint/tasks/patterns.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {

absl::StatusOr<Patterns> Patterns::Create(std::string flag, const std::vector<std::string>& texts) {
  Patterns result;
  for (const std::string& text : texts) {
    // It would match all, and is most often a variable that was not set.
    if (text.empty()) return InvalidArgument("%s: the pattern is empty; \".\" matches all", flag);
    auto regex = std::make_shared<const RE2>(text, RE2::Quiet);
    if (!regex->ok()) {
      return InvalidArgument("%s: %s is not a regular expression: %s", flag, Quoted(text),
                             Quoted(regex->error()));
    }
    result.patterns_.push_back({std::move(regex)});
  }
  result.flag_ = std::move(flag);
  return result;
}

bool Patterns::Match(std::initializer_list<std::string_view> names) {
  bool any = false;
  for (Pattern& pattern : patterns_) {
    const auto found = [&](std::string_view name) {
      return RE2::PartialMatch({name.data(), name.size()}, *pattern.regex);
    };
    if (std::ranges::any_of(names, found)) any = pattern.used = true;
  }
  return any;
}

bool Patterns::MatchQualified(std::string_view file_and_name) {
  static const RE2 kSyntaxWithColon(R"(\(\?[-a-zA-Z]*:|\[:\^?[a-z]+:\])");
  bool any = false;
  for (Pattern& pattern : patterns_) {
    std::string text = pattern.regex->pattern();
    RE2::GlobalReplace(&text, kSyntaxWithColon, "");
    if (text.find(':') == std::string::npos) continue;
    if (RE2::PartialMatch(std::string(file_and_name), *pattern.regex)) any = pattern.used = true;
  }
  return any;
}

std::vector<std::string> Patterns::Unused() const {
  std::vector<std::string> complaints;
  for (const Pattern& pattern : patterns_) {
    if (pattern.used) continue;
    complaints.push_back(
        absl::StrFormat("%s %s matches nothing", flag_, Quoted(pattern.regex->pattern())));
  }
  return complaints;
}

}  // namespace mxq::checkpoint
