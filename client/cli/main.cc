#include <iostream>

#include "mxq/base/status.h"
#include "mxq/client/cli/arguments.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/process.h"

namespace mxq::cli {
namespace {

absl::Status Run(int argc, const char* const* argv) {
  MXQ_ASSIGN_OR_RETURN(const Command command, ParseArguments(argc, argv));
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
