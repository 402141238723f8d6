#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <utility>

#include "mxq/kernels/open_device.h"
#include "mxq/kernels/plan/status.h"
#include "mxq/server/server.h"

namespace mxq::server {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

struct Flags {
  ServerOptions server;
  std::string device = "auto";
  int64_t staging_mib = EngineOptions().staging_bytes >> 20;
  int grace_seconds = 10;
};

void Declare(CLI::App& app, Flags& flags) {
  const auto is_address = [](const std::string& text) {
    return std::string(CheckAddress(text).message());
  };
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string("mxq-server ") + Version());
  app.add_option("--listen", flags.server.listen, "HOST:PORT for gRPC; port 0 takes a free one")
      ->check(is_address);
  app.add_option("--metrics-listen", flags.server.metrics_listen, "HOST:PORT for /metrics")
      ->check(is_address);
  app.add_option("--device", flags.device, "auto, cpu, cuda:N or hip:N");
  app.add_option("--staging-mib", flags.staging_mib, "Memory for the calls in flight, in MiB")
      ->check(CLI::Range(64, 1 << 20));
  app.add_option("--grace-seconds", flags.grace_seconds, "Time for calls to end after SIGTERM")
      ->check(CLI::Range(0, 86400));
}

// Before any thread starts, so that each inherits the mask and only sigwait sees these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

absl::Status Serve(const Flags& flags) {
  const sigset_t stop_signals = BlockStopSignals();
  MXQ_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, OpenDevice(flags.device));
  MXQ_ASSIGN_OR_RETURN(
      Engine engine, Engine::Create(std::move(device), {.staging_bytes = flags.staging_mib << 20}));
  spdlog::info("mxq {} on {} ({})", Version(), engine.info().name, engine.info().description);
  MXQ_ASSIGN_OR_RETURN(const auto server, Server::Start(std::move(engine), flags.server));
  spdlog::info("listening on {}, metrics on http://{}/metrics", server->address(),
               server->metrics_address());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping; calls have {} s to end", flags.grace_seconds);
  server->Stop(std::chrono::seconds(flags.grace_seconds));
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Turns tensors into MXFP8 and back, over gRPC.", "mxq-server");
  Flags flags;
  Declare(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCall;
  }
  spdlog::set_default_logger(spdlog::stderr_color_mt("mxq"));
  const absl::Status status = Serve(flags);
  if (status.ok()) return 0;
  spdlog::error("{}", std::string(status.message()));
  return absl::IsInvalidArgument(status) ? kWrongCall : kFailure;
}

}  // namespace
}  // namespace mxq::server

int main(int argc, char** argv) {
  try {
    return mxq::server::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "mxq-server: " << error.what() << '\n';
    return mxq::server::kFailure;
  }
}
