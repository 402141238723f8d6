#include "mxq/client/cli/arguments.h"

#include <memory>
#include <string>

#include "absl/strings/numbers.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/bench.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/parser.h"
#include "mxq/client/cli/python_commands.h"
#include "mxq/kernels/plan/info.h"

namespace mxq::cli {
namespace {

constexpr double kMostSeconds = 1e6;

void AddServerFlags(CLI::App& command, EngineFlags& flags) {
  for (CLI::Option* option : {
           command.add_flag_function(
               "--tls", [&flags](int64_t on) { flags.tls = on > 0; },
               "Use TLS, with the system's roots ($MXQ_TLS=1)"),
           AddFile(command, "--tls-ca", flags.tls_ca,
                   "Use TLS, with these PEM roots ($MXQ_TLS_CA)"),
           AddFile(command, "--tls-cert", flags.tls_cert,
                   "This client's certificate ($MXQ_TLS_CERT)"),
           AddFile(command, "--tls-key", flags.tls_key, "Its private key ($MXQ_TLS_KEY)"),
           AddFile(command, "--token-file", flags.token_file,
                   "Send the token in it ($MXQ_TOKEN_FILE)"),
           command.add_option("--connections", flags.connections, "To each server (default: 8)"),
           command
               .add_option("--retry-seconds", flags.retry_seconds,
                           "How long to retry work that servers drop (default: 20)")
               ->check(NumberFrom(0, kMostSeconds)),
           command
               .add_option("--timeout-seconds", flags.timeout_seconds,
                           "Fail if one call takes longer (default: no limit)")
               ->check(NumberFrom(0.001, kMostSeconds)),
       }) {
    option->group("With a server")->excludes("--device");
  }
}

void AddInfo(Parser& parser) {
  CLI::App& app = parser.AddCommand("info", "Describe the server, or the engine in this process");
  parser.Bind(app, Info);
}

void AddBench(Parser& parser) {
  const auto flags = std::make_shared<BenchFlags>();
  CLI::App& app =
      parser.AddCommand("bench", "Measure throughput and latency, and check the results");
  AddChoice(app, "--mode", flags->mode, "The call to time");
  app.add_option("--size", flags->size, "Each tensor's bytes as bf16 (default: 64MiB)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 40).description(""))
      ->type_name("SIZE");
  app.add_option("--concurrency", flags->concurrency, "Calls at a time (default: 4)")
      ->check(CLI::Range(1, 1024));
  app.add_option("--seconds", flags->seconds, "How long to go on (default: 5)")
      ->check(NumberFrom(0, kMostSeconds));
  parser.Bind(app, Bench, flags);
}

// CLI11 repeats some arguments as they are. The quotes in a message are no reason to escape it.
std::string Printable(const std::string& message) {
  std::string rest = message;
  std::erase_if(rest, [](char c) { return c == '"' || c == '\\'; });
  return Quoted(rest) == '"' + rest + '"' ? message : Quoted(message);
}

absl::StatusOr<Command> Parse(int argc, const char* const* argv, Console& console) {
  Parser parser = {.call = {.console = &console}};
  CLI::App& app = parser.app;
  app.set_version_flag("--version", std::string("mxq ") + Version());
  app.require_subcommand(0, 1);
  AddFileCommands(parser);
  for (const auto& [name, help] : kPythonCommands) app.add_subcommand(name, help);
  AddInfo(parser);
  AddBench(parser);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return Command(absl::OkStatus);
  } catch (const CLI::ExtrasError&) {
    return InvalidArgument("unexpected argument %s",
                           Quoted(app.remaining(/*recurse=*/true).front()));
  } catch (const CLI::Error& error) {
    return InvalidArgument("%s", Printable(error.what()));
  }
  if (!parser.command) return InvalidArgument("a command is required");
  return parser.command;
}

}  // namespace

CLI::Validator NumberFrom(double least, double most) {
  const auto complaint = [=](const std::string& text) {
    double number = 0;
    const bool valid = absl::SimpleAtod(text, &number) && number >= least && number <= most;
    return valid ? "" : absl::StrFormat("expected %g to %.0f, not %s", least, most, Quoted(text));
  };
  return {complaint, ""};
}

CLI::App& Parser::AddCommand(const std::string& name, const std::string& help) {
  CLI::App& added = *app.add_subcommand(name, help);
  CLI::Option* servers = AddText(added, "--server", "ADDRESS[,ADDRESS...]", call.engine.servers,
                                 "Compute on these servers (default: $MXQ_SERVER)");
  AddText(added, "--device", "auto|cpu|cuda:N|hip:N", call.engine.device,
          "Compute in this process (default: auto)")
      ->excludes(servers);
  added.add_flag("--json", call.json, "Print the result as JSON");
  AddServerFlags(added, call.engine);
  return added;
}

Command Parser::Reporting(Command plain) const {
  JobMetrics metrics = call.metrics;
  metrics.command = app.get_subcommands().front()->get_name();
  std::error_code ignored;
  // "out" and "out/" are one job. More of a URL could hold a secret.
  const auto path = (absolute(call.output.path, ignored) / "").lexically_normal().parent_path();
  metrics.output = call.destination ? call.destination->filename() : path;
  return std::bind_front(RunReporting, std::move(metrics), std::ref(*call.console),
                         std::move(plain));
}

absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv, Console& console) {
  absl::StatusOr<Command> command = Parse(argc, argv, console);
  if (!command.ok()) return WrongCall(command.status());
  return command;
}

}  // namespace mxq::cli
