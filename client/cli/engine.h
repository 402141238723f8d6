// Where a command computes: on servers, or in this process.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cli/console.h"
#include "mxq/client/cpp/remote.h"

namespace mxq::cli {

struct EngineFlags {
  std::optional<std::string> servers;  // Separated by commas.
  std::optional<std::string> device;
  bool may_change_device = false;  // Under "auto", in the middle of the work.

  // For servers. Each of these that is unset is taken from its variable, as MXQ_TLS_CA.
  std::optional<bool> tls;
  std::optional<std::string> tls_ca;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::optional<std::string> token_file;
  std::optional<std::string>
      token;  // In place of the file. It has no flag, since others see those.

  std::optional<int> connections;
  std::optional<double> retry_seconds;
  std::optional<double> timeout_seconds;
};

absl::StatusOr<RemoteOptions> RemoteOptionsOf(const EngineFlags& flags);

// With neither flag: the servers in MXQ_SERVER, or else the best device here.
absl::StatusOr<std::unique_ptr<Client>> Connect(const EngineFlags& flags, Console& console);

}  // namespace mxq::cli
