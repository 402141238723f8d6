// From the command line to a command.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "mxq/client/cli/console.h"

namespace mxq::cli {

using Command = std::function<absl::Status()>;

// What the arguments ask for. Help and the version are printed at once, and leave nothing to do.
absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv, Console& console);

}  // namespace mxq::cli
