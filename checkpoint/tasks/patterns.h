// The regular expressions with which a user picks tensors.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace re2 {
class RE2;
}

namespace mxq::checkpoint {

class Patterns {
 public:
  // `flag` names them in messages. The syntax is RE2's.
  static absl::StatusOr<Patterns> Create(std::string flag, const std::vector<std::string>& texts);

  bool empty() const { return patterns_.empty(); }

  // Whether a pattern is found anywhere in one of a tensor's names.
  bool Match(std::initializer_list<std::string_view> names);

  // The same, by those patterns alone that spell out a colon. To any other, the "model" of
  // "model.safetensors:lm_head.weight" would look like the start of a tensor's name.
  bool MatchQualified(std::string_view file_and_name);

  // A complaint about each pattern that has never matched, and so is likely mistyped.
  std::vector<std::string> Unused() const;

 private:
  struct Pattern {
    std::shared_ptr<const re2::RE2> regex;
    bool used = false;
  };

  std::string flag_;
  std::vector<Pattern> patterns_;
};

}  // namespace mxq::checkpoint
