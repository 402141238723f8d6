// Kinds of flag that both programs have. CLI11 is slow to compile, so few files include this.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "mxq/base/enum_names.h"

namespace mxq {

// `target` is a string or a path, or an optional one.
template <typename Target>
CLI::Option* AddText(CLI::App& app, const std::string& flag, const std::string& placeholder,
                     Target& target, const std::string& help) {
  const auto set = [&target](const std::string& text) { target = text; };
  return app.add_option_function<std::string>(flag, set, help)->type_name(placeholder);
}

// An empty path, as from a variable that was not set, must not turn a protection off.
template <typename Target>
CLI::Option* AddFile(CLI::App& app, const std::string& flag, Target& target,
                     const std::string& help) {
  return AddText(app, flag, "FILE", target, help)->check([](const std::string& text) {
    return std::string(text.empty() ? "the path is empty" : "");
  });
}

template <typename Enum>
std::vector<Enum> AllValues(size_t first = 0) {
  std::vector<Enum> values;
  for (size_t i = first; i < EnumNames<Enum>::kNames.size(); ++i) {
    values.push_back(static_cast<Enum>(i));
  }
  return values;
}

// A flag that takes the name of one of `choices`. `target` is an Enum, or an optional one.
template <typename Enum, typename Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Target& target,
                       const std::vector<Enum>& choices, const std::string& help) {
  const std::string names =
      absl::StrJoin(choices, "|", [](std::string* out, Enum value) { *out += NameOf(value); });
  const auto choose = [=, &target](const std::string& name) {
    for (const Enum choice : choices) {
      if (name != NameOf(choice)) continue;
      target = choice;
      return;
    }
    throw CLI::ValidationError(flag, absl::StrFormat("expected %s, not %s", names, Quoted(name)));
  };
  return app.add_option_function<std::string>(flag, choose, help)->type_name(names);
}

// The same for any value, with the present one as the default.
template <typename Enum>
void AddChoice(CLI::App& app, const std::string& flag, Enum& target, const std::string& help) {
  AddChoice(app, flag, target, AllValues<Enum>(),
            absl::StrFormat("%s (default: %s)", help, NameOf(target)));
}

}  // namespace mxq
