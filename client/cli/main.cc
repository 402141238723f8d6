#include <iostream>
#include <memory>
#include <string>

#include "mxq/base/status.h"
#include "mxq/client/cli/arguments.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/process.h"
#include "mxq/client/cli/python_commands.h"
#include "mxq/proto/tuning.h"

namespace mxq::cli {
namespace {

// Results go to standard output, and all else to standard error.
class Terminal final : public Console {
 public:
  void Warn(const std::string& warning) override { Tell("warning: " + warning); }
  void Tell(const std::string& news) override { std::cerr << "mxq: " + news + "\n"; }

  void Show(const checkpoint::Report& report, bool json, Detail detail) override {
    std::cout << (json ? ReportJson(report) : ReportText(report, detail));
  }

  std::unique_ptr<ProgressBar> NewProgressBar() override {
    return std::make_unique<ProgressBar>(progress_);
  }

  void PrepareForServers() override { TuneProcess(); }
  Progress& progress() override { return progress_; }
  CallOptions bounds() const override { return {}; }  // A signal ends the whole process.

 private:
  Progress progress_;
};

absl::Status Run(int argc, char** argv) {
  MXQ_RETURN_IF_ERROR(HandOverToPython(argc, argv));
  Terminal terminal;
  MXQ_ASSIGN_OR_RETURN(const Command command, ParseArguments(argc, argv, terminal));
  PrepareProcess();
  MXQ_RETURN_IF_ERROR(command());
  return std::cout.flush() ? absl::OkStatus() : absl::DataLossError("cannot print the result");
}

}  // namespace
}  // namespace mxq::cli

int main(int argc, char** argv) {
  const absl::Status status = mxq::cli::Run(argc, argv);
  const int exit_status = mxq::cli::ExitStatusOf(status);
  if (!status.ok()) std::cerr << "mxq: error: " << status.message() << '\n';
  if (exit_status == mxq::cli::kExitWrongCall) std::cerr << "Run with --help for usage.\n";
  return exit_status;
}
