#include "mxq/client/cli/process.h"

#include <pthread.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "absl/strings/str_format.h"
#include "mxq/base/shortage.h"
#include "mxq/checkpoint/store/stage.h"
#include "mxq/client/cli/exit_status.h"

namespace mxq::cli {
namespace {

bool IsIgnored(int signal) {
  struct sigaction action = {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// Dying of the signal itself, unlike exiting, also stops a shell loop that started this process.
void CleanUpAndDie(sigset_t signals) {
  int signal = 0;
  sigwait(&signals, &signal);
  checkpoint::AbandonStagedOutputs();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(signal);
  std::_Exit(128 + signal);  // A container's first process cannot die of its own signal.
}

// A thread of its own acts at once, even while the others wait for a server or a disk.
void WatchSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (!IsIgnored(signal)) sigaddset(&signals, signal);  // Respects nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(CleanUpAndDie, signals).detach();
}

void CatchShortages() {
  static const std::terminate_handler kDefault = std::set_terminate([] {
    checkpoint::AbandonStagedOutputs();
    const absl::Status* const shortage = Shortage();
    if (shortage == nullptr) kDefault();
    absl::FPrintF(stderr, "mxq: error: %s\n", shortage->message());
    std::_Exit(kExitFailure);
  });
}

void RaiseOpenFileLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void PrepareProcess() {
  CatchShortages();
  WatchSignals();
  std::signal(SIGXFSZ, SIG_IGN);  // Passing `ulimit -f` becomes an error, like a full disk.
  RaiseOpenFileLimit();
}

}  // namespace mxq::cli
