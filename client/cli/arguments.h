// The flags of every command. Only arguments.cc includes CLI11, which is slow to compile.
#pragma once

#include <functional>

#include "absl/status/statusor.h"

namespace mxq::cli {

using Command = std::function<absl::Status()>;

// What the arguments ask for. Help and the version are printed at once, and leave nothing to do.
absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv);

}  // namespace mxq::cli
