#include "mxq/client/cli/arguments.h"

#include <string>

#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/parser.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

void AddInfo(Parser& parser) {
  CLI::App& app = parser.AddCommand("info", "Describe the server, or the engine in this process");
  app.callback([&parser] { parser.command = std::bind_front(Info, parser.call); });
}

absl::StatusOr<Command> Parse(int argc, const char* const* argv) {
  Parser parser;
  CLI::App& app = parser.app;
  app.set_version_flag("--version", std::string("mxq ") + Version());
  app.require_subcommand(0, 1);
  AddFileCommands(parser);
  AddInfo(parser);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return Command(absl::OkStatus);
  } catch (const CLI::ExtrasError&) {
    return InvalidArgument("unexpected argument %s",
                           Quoted(app.remaining(/*recurse=*/true).front()));
  } catch (const CLI::Error& error) {
    return InvalidArgument("%s", error.what());
  }
  if (!parser.command) return InvalidArgument("a command is required");
  return parser.command;
}

}  // namespace

CLI::App& Parser::AddCommand(const std::string& name, const std::string& help) {
  CLI::App& added = *app.add_subcommand(name, help);
  CLI::Option* servers = AddText(added, "--server", "ADDRESS[,ADDRESS...]", call.engine.servers,
                                 "Compute on these servers (default: $MXQ_SERVER)");
  AddText(added, "--device", "auto|cpu|cuda:N|hip:N", call.engine.device,
          "Compute in this process (default: auto)")
      ->excludes(servers);
  added.add_flag("--json", call.json, "Print the result as JSON");
  return added;
}

absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv) {
  absl::StatusOr<Command> command = Parse(argc, argv);
  if (!command.ok()) return WrongCall(command.status());
  return command;
}

}  // namespace mxq::cli
