// What the files that declare flags share. Only they include CLI11, which is slow to compile.
#pragma once

#include <optional>
#include <string>

#include "CLI/CLI.hpp"
#include "mxq/client/cli/arguments.h"
#include "mxq/client/cli/commands.h"

namespace mxq::cli {

struct Parser {
  // A command that computes, with the flags that say where.
  CLI::App& AddCommand(const std::string& name, const std::string& help);

  CLI::App app{"Turns tensors and models into MXFP8, and back.", "mxq"};
  Call call;
  Command command;  // Set by the callback of the command that was named.
};

// The commands that read and write files.
void AddFileCommands(Parser& parser);

template <typename Text>
CLI::Option* AddText(CLI::App& app, const std::string& flag, const std::string& placeholder,
                     std::optional<Text>& target, const std::string& help) {
  const auto set = [&target](const std::string& text) { target = text; };
  return app.add_option_function<std::string>(flag, set, help)->type_name(placeholder);
}

}  // namespace mxq::cli
