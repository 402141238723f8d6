#include "mxq/client/cli/hub.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/store/paths.h"
#include "mxq/client/cli/exit_status.h"
#include "re2/re2.h"

namespace mxq::cli {
namespace {

constexpr char kDownloader[] = "mxq-hub";
constexpr int kExitNotFound = 127;

struct Ending {
  int status = 0;  // As waitpid gives it.
  std::string output;
};

// In a child that has just been forked. Unlike posix_spawn, this can tie its life to ours.
[[noreturn]] void Become(const std::vector<char*>& argv, int output) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(output, STDOUT_FILENO);
  execvp(argv.front(), argv.data());
  _exit(kExitNotFound);
}

absl::StatusOr<Ending> RunProgram(std::vector<std::string> arguments) {
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoStatus(errno, "cannot make a pipe");
  const absl::Cleanup close_ours = [&] { close(ends[0]); };
  const pid_t child = fork();
  if (child == 0) Become(argv, ends[1]);
  const int error = errno;
  close(ends[1]);
  if (child < 0) return ErrnoStatus(error, "cannot start " + arguments.front());

  Ending ending;
  std::array<char, 4096> piece;
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(ends[0], piece.data(), piece.size()))) > 0;) {
    ending.output.append(piece.data(), size);
  }
  TEMP_FAILURE_RETRY(waitpid(child, &ending.status, 0));
  return ending;
}

}  // namespace

absl::StatusOr<bool> IsOnHub(const std::string& model) {
  static const RE2 kName(R"(\w[-.\w]*/\w[-.\w]*)");
  if (!RE2::FullMatch(model, kName)) return false;
  MXQ_ASSIGN_OR_RETURN(const bool is_here, checkpoint::Exists(model));
  return !is_here;
}

absl::StatusOr<checkpoint::Path> FindModel(const std::string& model,
                                           const std::optional<std::string>& revision) {
  MXQ_ASSIGN_OR_RETURN(const bool is_on_hub, IsOnHub(model));
  if (!is_on_hub && !revision) return model;
  if (!is_on_hub) {
    return WrongCall(InvalidArgument("--revision is for a name on the Hub, but %s is a path here",
                                     Quoted(model)));
  }
  MXQ_ASSIGN_OR_RETURN(Ending ending,
                       RunProgram({kDownloader, model, "--revision=" + revision.value_or("main")}));
  if (ending.status == 0 && ending.output.ends_with('\n')) {
    ending.output.pop_back();
    return ending.output;
  }
  const bool is_absent = WIFEXITED(ending.status) && WEXITSTATUS(ending.status) == kExitNotFound;
  return absl::NotFoundError(absl::StrFormat("there is no folder %s, and %s", Quoted(model),
                                             is_absent
                                                 ? "mxq-hub, which downloads from the Hub, is not "
                                                   "on PATH; it comes with the Python package mxq"
                                                 : "it could not be downloaded"));
}

}  // namespace mxq::cli
