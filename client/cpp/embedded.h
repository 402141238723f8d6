// A Client that runs the engine in this process.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq {

struct EmbeddedOptions {
  // "auto" (a GPU if there is one, else the CPU), "cpu", "cuda:N" or "hip:N".
  std::string device = "auto";
};

// INVALID_ARGUMENT for a malformed device name. A device that was named and is absent is NOT_FOUND,
// never a fall-back.
absl::StatusOr<std::unique_ptr<Client>> NewEmbeddedClient(const EmbeddedOptions& options = {});

}  // namespace mxq
