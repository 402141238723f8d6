// Where a command computes: on servers, or in this process.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq::cli {

struct EngineFlags {
  std::optional<std::string> servers;  // Separated by commas.
  std::optional<std::string> device;
};

// With neither flag: the servers in MXQ_SERVER, or else the best device here.
absl::StatusOr<std::unique_ptr<Client>> Connect(const EngineFlags& flags);

}  // namespace mxq::cli
