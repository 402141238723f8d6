#include "mxq/client/cli/python_commands.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "mxq/base/status.h"

namespace mxq::cli {

absl::Status HandOverToPython(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  if (std::ranges::none_of(kPythonCommands, [&](auto each) { return each.first == command; }))
    return absl::OkStatus();
  std::string program = "mxq-accuracy";
  argv[0] = program.data();
  execvp(argv[0], argv);
  if (errno != ENOENT) return ErrnoStatus(errno, "cannot start " + program);
  return absl::NotFoundError(absl::StrFormat(
      "%s runs the model in Python, and %s is not on PATH; install mxq's wheel or checkout "
      "with pip, and with the extra [accuracy]",
      std::string(command), program));
}

}  // namespace mxq::cli
