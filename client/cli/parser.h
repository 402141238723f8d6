// What the files that declare flags share. Only they include CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "mxq/base/flags.h"
#include "mxq/client/cli/arguments.h"
#include "mxq/client/cli/commands.h"

namespace mxq::cli {

struct Parser {
  // A command that computes, with the flags that say where.
  CLI::App& AddCommand(const std::string& name, const std::string& help);

  // If `added` is the command that is named, it will be `run(call, *flags...)`.
  template <typename Function, typename... Flags>
  void Bind(CLI::App& added, Function run, const std::shared_ptr<Flags>&... flags) {
    added.callback([=, this] { command = Reporting(std::bind_front(run, call, *flags...)); });
  }

  // `plain`, with the call's metrics.
  Command Reporting(Command plain) const;

  CLI::App app{"Turns tensors and models into MXFP8 and its kin, and back.", "mxq"};
  Call call;
  Command command;  // Set by the callback of the command that was named.
};

// CLI::Range would let NaN through.
CLI::Validator NumberFrom(double least, double most);

// The commands that read and write files.
void AddFileCommands(Parser& parser);

}  // namespace mxq::cli
