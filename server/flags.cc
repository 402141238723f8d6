#include "mxq/server/flags.h"

#include <cstdint>

#include "mxq/base/flags.h"
#include "mxq/kernels/plan/info.h"
#include "mxq/server/net/address.h"
#include "mxq/server/resources/memory_shares.h"

namespace mxq::server {
namespace {

constexpr int64_t kMaxMib = 1 << 24;
constexpr int kMaxSeconds = 86400;

template <absl::Status (*kCheck)(const std::string&)>
std::string Complaint(const std::string& text) {
  return std::string(kCheck(text).message());
}

void AddSeconds(CLI::App& app, const char* flag, std::chrono::seconds& target, int least,
                const char* help) {
  const auto set = [&target](int seconds) { target = std::chrono::seconds(seconds); };
  app.add_option_function<int>(flag, set, help)
      ->check(CLI::Range(least, kMaxSeconds))
      ->default_str(std::to_string(target.count()));
}

void AddMib(CLI::App& app, const char* flag, std::optional<int64_t>& bytes, int64_t least,
            const char* help) {
  app.add_option_function<int64_t>(
         flag, [&bytes](int64_t mib) { bytes = mib << 20; }, help)
      ->check(CLI::Range(least, kMaxMib));
}

void AddAddresses(CLI::App& app, ServerOptions& options) {
  app.add_option("--listen", options.listen,
                 "HOST:PORT or unix:PATH for gRPC; port 0 takes a free one. May be repeated")
      ->check(Complaint<CheckAddress>);
  app.add_option("--metrics-listen", options.metrics_listen, "HOST:PORT for /metrics")
      ->check(Complaint<CheckTcpAddress>);
  app.add_option("--health-listen", options.health_listen,
                 "An address for gRPC health checks alone, with no TLS and no token")
      ->check(Complaint<CheckAddress>);
}

void AddSecurity(CLI::App& app, Security& security) {
  CLI::Option* cert =
      AddFile(app, "--tls-cert", security.tls_cert, "Serve TLS with this PEM chain");
  CLI::Option* key = AddFile(app, "--tls-key", security.tls_key, "Its private key");
  cert->needs(key);
  key->needs(cert);
  AddFile(app, "--tls-client-ca", security.tls_client_ca,
          "Require client certificates that these PEM roots have signed")
      ->needs(cert);
  AddFile(app, "--token-file", security.token_file, "Require the bearer token in this file");
}

void AddLimits(CLI::App& app, Flags& flags) {
  CallLimits& limits = flags.server.limits;
  AddMib(
      app, "--staging-mib", flags.staging_bytes, kLeastStagingMib,
      "Memory for the calls in flight, on each device (default: 768, or less if memory is short)");
  AddMib(app, "--resident-mib", flags.server.resident_bytes, 0,
         "Memory for resident tensors, on each device (default: an eighth of its free memory)");
  app.add_option_function<int>(
         "--max-streams", [&flags](int streams) { flags.max_streams = streams; },
         "Streaming calls open at once (default: 128 for each device, or fewer if memory is short)")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--max-queued-calls", flags.engine.max_waiting_calls,
                 "Calls that may wait for staging memory, on each device")
      ->check(CLI::Range(0, 1 << 20));
  AddSeconds(app, "--max-queue-seconds", limits.queue_timeout, 1,
             "How long a call may wait for staging memory");
  AddSeconds(app, "--max-idle-seconds", limits.idle_timeout, 1,
             "How long a client may stall a call");
  AddSeconds(app, "--grace-seconds", flags.grace, 0, "Time for calls to end after SIGTERM");
}

}  // namespace

absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app("Turns tensors into MXFP8 and its kin and back, over gRPC.", "mxq-server");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string("mxq-server ") + Version());
  app.add_option("--device", flags.devices,
                 "auto, all (every GPU), or one or more of cpu, cuda:N and hip:N, with commas");
  AddAddresses(app, flags.server);
  AddSecurity(app, flags.server.security);
  AddLimits(app, flags);
  AddChoice(app, "--log-level", flags.log_level,
            "The least that is logged; debug adds the calls that succeed");
  AddChoice(app, "--log-format", flags.log_format, "How each line is written");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return std::nullopt;
  } catch (const CLI::Error& error) {
    return absl::InvalidArgumentError(error.what());
  }
  return flags;
}

}  // namespace mxq::server
