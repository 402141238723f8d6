// What can be told from a module's name, and what of it is left once an engine has renamed it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mxq::checkpoint {

// A kind of module that stays unquantized.
struct SkipRule {
  // When the ignore list gets the pattern, besides the names that it matched.
  enum class Listed {
    kNever,      // So broad that a quantized module could be renamed into it.
    kIfMatched,  // Engines load these modules under other names.
    kAlways,     // A tied head is in no file, and gives NaN unless it is listed.
  };

  const char* reason;
  const char* pattern;  // For the whole of a module's name.
  Listed listed = Listed::kIfMatched;
};

const std::vector<SkipRule>& SkipRules();

// The first rule that matches, or null.
const SkipRule* RuleFor(const std::string& module);

// The module that holds all of a layer's experts, if `module` is one of them.
std::optional<std::string> ExpertsOf(const std::string& module);

// A name for the modules that engines load as one tensor with this one, if there are such.
std::optional<std::string> FusedSetOf(const std::string& module);

// "model.encoder.layers.3.mlp.fc" in pieces. Engines add, drop and reorder what is before the stem.
struct NameParts {
  explicit NameParts(std::string_view module);

  // The last word before the stem that tells one stack of layers from another, and that engines
  // keep: "encoder". Empty if there is none.
  std::string tower;
  // From the list of layers on, "layers.3.mlp.fc"; or the last word, in no layer. Empty if the name
  // starts with a number.
  std::string stem;
  std::vector<std::string> numbers;  // "3".
  std::string leaf;                  // "fc".
};

// The last words that loaders give to a module like this: "fc2" and "down_proj" to "output.dense".
std::vector<std::string> LoadedLeavesOf(const std::string& module);

}  // namespace mxq::checkpoint
