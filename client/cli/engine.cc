#include "mxq/client/cli/engine.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cli/on_demand_gpu.h"
#include "mxq/client/cpp/credentials.h"
#include "mxq/client/cpp/embedded.h"

namespace mxq::cli {
namespace {

std::string FlagOrVariable(const std::optional<std::string>& flag, const char* variable) {
  const char* value = std::getenv(variable);
  return flag.value_or(value != nullptr ? value : "");
}

absl::StatusOr<std::optional<TlsOptions>> TlsOf(const EngineFlags& flags) {
  if (flags.tls == false) {
    if (!flags.tls_ca && !flags.tls_cert && !flags.tls_key) return std::nullopt;
    return InvalidArgument("TLS is turned off, but a file for it is given");
  }
  const std::string wanted = FlagOrVariable({}, "MXQ_TLS");
  if (!wanted.empty() && wanted != "0" && wanted != "1") {
    return InvalidArgument("MXQ_TLS is %s; expected 0 or 1", Quoted(wanted));
  }
  TlsOptions tls = {.ca = FlagOrVariable(flags.tls_ca, "MXQ_TLS_CA"),
                    .cert = FlagOrVariable(flags.tls_cert, "MXQ_TLS_CERT"),
                    .key = FlagOrVariable(flags.tls_key, "MXQ_TLS_KEY")};
  if (flags.tls || wanted == "1" || !(tls.ca + tls.cert + tls.key).empty()) return tls;
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Client>> ConnectRemote(const EngineFlags& flags, Console& console) {
  MXQ_ASSIGN_OR_RETURN(RemoteOptions options, RemoteOptionsOf(flags));
  options.on_setback = [&console](const absl::Status& setback) {
    console.Warn(absl::StrFormat("%s; going on", setback.message()));
  };
  MXQ_ASSIGN_OR_RETURN(const Credentials credentials, ReadCredentials(options));
  console.PrepareForServers();
  return ConnectWith(options, credentials, console.bounds());
}

}  // namespace

absl::StatusOr<RemoteOptions> RemoteOptionsOf(const EngineFlags& flags) {
  const std::string servers = FlagOrVariable(flags.servers, "MXQ_SERVER");
  RemoteOptions options = {.servers = absl::StrSplit(servers, ','),
                           .token_file = FlagOrVariable(flags.token_file, "MXQ_TOKEN_FILE"),
                           .token = flags.token};
  for (std::string& address : options.servers) {
    absl::StripAsciiWhitespace(&address);
    if (address.empty()) {
      return InvalidArgument("the server list %s has an empty address", Quoted(servers));
    }
  }
  MXQ_ASSIGN_OR_RETURN(options.tls, TlsOf(flags));
  if (flags.connections) options.connections = *flags.connections;
  if (flags.retry_seconds) options.retry_time = Milliseconds(*flags.retry_seconds);
  if (flags.timeout_seconds) options.timeout = Milliseconds(*flags.timeout_seconds);
  return options;
}

absl::StatusOr<std::unique_ptr<Client>> Connect(const EngineFlags& flags, Console& console) {
  const bool is_remote =
      !flags.device && (flags.servers || !FlagOrVariable({}, "MXQ_SERVER").empty());
  const std::string device = flags.device.value_or("auto");
  if (!is_remote && device == "auto" && flags.may_change_device) return NewOnDemandGpuClient();
  absl::StatusOr<std::unique_ptr<Client>> client =
      is_remote ? ConnectRemote(flags, console) : NewEmbeddedClient({.device = device});
  // Flags that make no client are a wrong call, unlike a server or a device that is not there.
  if (absl::IsInvalidArgument(client.status())) return WrongCall(client.status());
  return client;
}

}  // namespace mxq::cli
