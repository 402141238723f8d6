#include "mxq/server/program.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <future>
#include <iostream>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/proto/tuning.h"
#include "mxq/server/flags.h"
#include "mxq/server/limits.h"
#include "mxq/server/net/address.h"
#include "mxq/server/resources/memory_shares.h"
#include "mxq/server/server.h"
#include "mxq/server/telemetry/log.h"

namespace mxq::server {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

// How long a failed server stays up at least, so that probes and watchers see NOT_SERVING.
constexpr std::chrono::seconds kLinger{1};
// How long closing down may take after the drain. A dead peer or GPU can make it hang.
constexpr std::chrono::seconds kClosingTime{1};

std::atomic<int> exit_status = 0;

void Fail(const absl::Status& why) {
  Log(LogLevel::kError, "failed", {{"error", std::string(why.message())}});
  exit_status = absl::IsInvalidArgument(why) ? kWrongCall : kFailure;
}

// Destroys nothing: the metrics port alone would take two seconds to close.
[[noreturn]] void Exit() {
  FlushLog();
  std::_Exit(exit_status);
}

// Each thread inherits the mask, so only sigwait sees these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void CatchShortages() {
  static const std::terminate_handler kDefault = std::set_terminate([] {
    const absl::Status* const shortage = Shortage();
    if (shortage == nullptr) kDefault();
    if (!Logs(LogLevel::kError)) std::cerr << "mxq-server: error: " << shortage->message() << '\n';
    Fail(*shortage);
    Exit();
  });
}

// Once it is given a time, exits after that, or at the next of `signals`, whatever the other
// threads are doing. It starts early, so that a server which can have no more threads can still
// stop.
std::promise<std::chrono::seconds> StartWatchdog(const sigset_t& signals) {
  std::promise<std::chrono::seconds> promise;
  std::thread([patience = promise.get_future(), signals]() mutable {
    const timespec limit = {.tv_sec = patience.get().count()};
    while (sigtimedwait(&signals, nullptr, &limit) < 0 && errno == EINTR) {
    }
    Exit();
  }).detach();
  return promise;
}

absl::StatusOr<std::vector<Engine>> OpenEngines(const Flags& flags, const DeviceOpener& open) {
  MXQ_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, open(flags.devices));
  EngineOptions options = flags.engine;
  options.staging_bytes =
      flags.staging_bytes.value_or(MemoryShares{std::ssize(devices)}.staging_bytes());
  options.express_bytes = options.staging_bytes / kExpressShare;
  std::vector<Engine> engines;
  for (std::unique_ptr<Device>& device : devices) {
    const DeviceInfo info = device->info();
    MXQ_ASSIGN_OR_RETURN(Engine engine, Engine::Create(std::move(device), options));
    engines.push_back(std::move(engine));
    Log(LogLevel::kInfo, "device opened",
        {{"device", info.name}, {"description", info.description}});
    if (!info.warning.empty()) {
      Log(LogLevel::kWarning, "device is not at full speed",
          {{"device", info.name}, {"reason", info.warning}});
    }
  }
  return engines;
}

void Announce(const Server& server, const Security& security) {
  for (const std::string& address : server.addresses()) {
    if (IsLocal(address)) continue;
    if (!security.authenticates()) {
      Log(LogLevel::kWarning,
          "no authentication: anyone who reaches this address can use the server; see --token-file "
          "and --tls-client-ca",
          {{"address", address}});
    } else if (security.tls_cert.empty()) {
      Log(LogLevel::kWarning,
          "no TLS: the token and the tensors travel in plain text; see --tls-cert",
          {{"address", address}});
    }
  }
  Log(LogLevel::kInfo, "listening",
      {{"address", absl::StrJoin(server.addresses(), ",")},
       {"metrics", "http://" + server.metrics_address() + "/metrics"},
       {"health", server.health_address()},
       {"version", Version()}});
}

// Returns only if the server cannot start.
absl::Status Serve(const Flags& flags, const DeviceOpener& open, const sigset_t& stop_signals) {
  MXQ_ASSIGN_OR_RETURN(std::vector<Engine> engines, OpenEngines(flags, open));
  const auto stop_with_failure = [](const absl::Status& why) {
    Fail(why);
    kill(getpid(), SIGTERM);
  };
  ServerOptions options = flags.server;
  options.limits.max_streams =
      flags.max_streams.value_or(MemoryShares{std::ssize(engines)}.max_streams());
  MXQ_ASSIGN_OR_RETURN(const auto server,
                       Server::Start(std::move(engines), options, stop_with_failure));
  std::promise<std::chrono::seconds> watchdog = StartWatchdog(stop_signals);
  Announce(*server, flags.server.security);

  int signal = 0;
  sigwait(&stop_signals, &signal);
  Log(LogLevel::kInfo, "stopping", {{"grace_seconds", flags.grace.count()}});
  const std::chrono::seconds linger(exit_status == 0 ? 0 : kLinger.count());
  watchdog.set_value(linger + flags.grace + kClosingTime);
  std::this_thread::sleep_for(linger);
  server->Drain(flags.grace);
  server->Close();
  Exit();
}

}  // namespace

int RunProgram(int argc, const char* const* argv, const DeviceOpener& open_devices) {
  const absl::StatusOr<std::optional<Flags>> flags = ParseFlags(argc, argv);
  if (!flags.ok()) {
    std::cerr << "mxq-server: error: " << flags.status().message()
              << "\nRun with --help for usage.\n";
    return kWrongCall;
  }
  if (!*flags) return 0;
  CatchShortages();
  TuneProcess();
  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads is no reason to die.
  const sigset_t stop_signals = BlockStopSignals();
  StartLog((*flags)->log_level, (*flags)->log_format);
  Fail(Serve(**flags, open_devices, stop_signals));
  Exit();
}

}  // namespace mxq::server
