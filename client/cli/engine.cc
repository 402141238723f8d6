#include "mxq/client/cli/engine.h"

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "mxq/base/status.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/remote.h"
#include "mxq/proto/tuning.h"

namespace mxq::cli {
namespace {

std::string FlagOrVariable(const std::optional<std::string>& flag, const char* variable) {
  const char* value = std::getenv(variable);
  return flag.value_or(value != nullptr ? value : "");
}

std::chrono::milliseconds Milliseconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

void Warn(const absl::Status& setback) {
  std::cerr << absl::StrFormat("mxq: warning: %s; going on\n", setback.message());
}

absl::StatusOr<RemoteOptions> OptionsFor(const EngineFlags& flags) {
  const std::string wants_tls = FlagOrVariable({}, "MXQ_TLS");
  if (!wants_tls.empty() && wants_tls != "0" && wants_tls != "1") {
    return WrongCall(InvalidArgument("MXQ_TLS is %s; expected 0 or 1", Quoted(wants_tls)));
  }
  RemoteOptions options = {.token_file = FlagOrVariable(flags.token_file, "MXQ_TOKEN_FILE"),
                           .on_setback = Warn};
  const TlsOptions tls = {.ca = FlagOrVariable(flags.tls_ca, "MXQ_TLS_CA"),
                          .cert = FlagOrVariable(flags.tls_cert, "MXQ_TLS_CERT"),
                          .key = FlagOrVariable(flags.tls_key, "MXQ_TLS_KEY")};
  if (flags.tls || wants_tls == "1" || !(tls.ca + tls.cert + tls.key).empty()) {
    options.tls = tls;
  }
  if (flags.connections) options.connections = *flags.connections;
  if (flags.retry_seconds) options.retry_time = Milliseconds(*flags.retry_seconds);
  if (flags.timeout_seconds) options.timeout = Milliseconds(*flags.timeout_seconds);
  return options;
}

// Flags that make no client are a wrong call, unlike a server or a device that is not there.
template <typename AnyClient>
absl::StatusOr<std::unique_ptr<Client>> Checked(absl::StatusOr<std::unique_ptr<AnyClient>> client) {
  if (absl::IsInvalidArgument(client.status())) return WrongCall(client.status());
  return client;
}

absl::StatusOr<std::unique_ptr<Client>> ConnectRemote(const std::string& servers,
                                                      const EngineFlags& flags) {
  MXQ_ASSIGN_OR_RETURN(RemoteOptions options, OptionsFor(flags));
  options.servers = absl::StrSplit(servers, ',');
  for (std::string& address : options.servers) {
    absl::StripAsciiWhitespace(&address);
    if (address.empty()) {
      return WrongCall(InvalidArgument("the server list %s has an empty address", Quoted(servers)));
    }
  }
  TuneProcess();
  return Checked(NewRemoteClient(options));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Connect(const EngineFlags& flags) {
  if (flags.device) return Checked(NewEmbeddedClient({.device = *flags.device}));
  const std::string servers = FlagOrVariable(flags.servers, "MXQ_SERVER");
  if (flags.servers || !servers.empty()) return ConnectRemote(servers, flags);
  return Checked(NewEmbeddedClient());
}

}  // namespace mxq::cli
