#include "mxq/client/cli/engine.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "mxq/client/cli/exit_status.h"
#include "mxq/client/cpp/embedded.h"
#include "mxq/client/cpp/remote.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::cli {
namespace {

absl::StatusOr<std::unique_ptr<Client>> ConnectRemote(const std::string& servers) {
  RemoteOptions options = {.addresses = absl::StrSplit(servers, ',')};
  for (std::string& address : options.addresses) {
    absl::StripAsciiWhitespace(&address);
    if (address.empty()) {
      return WrongCall(InvalidArgument("the server list %s has an empty address", Quoted(servers)));
    }
  }
  return NewRemoteClient(options);
}

absl::StatusOr<std::unique_ptr<Client>> ConnectEmbedded(const EmbeddedOptions& options) {
  absl::StatusOr<std::unique_ptr<Client>> client = NewEmbeddedClient(options);
  if (absl::IsInvalidArgument(client.status())) return WrongCall(client.status());
  return client;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Connect(const EngineFlags& flags) {
  if (flags.servers) return ConnectRemote(*flags.servers);
  if (flags.device) return ConnectEmbedded({.device = *flags.device});
  const char* servers = std::getenv("MXQ_SERVER");
  return servers != nullptr && *servers != '\0' ? ConnectRemote(servers) : ConnectEmbedded({});
}

}  // namespace mxq::cli
