// What one output file is made from.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/inputs.h"

namespace mxq::checkpoint {

struct Origin {
  // Differs if the output file would. It is the same on every machine that mounts the sources,
  // under whatever path.
  absl::StatusOr<std::string> Fingerprint() const;

  Inputs sources;
  std::string recipe;  // A checksum of what is done to them.
};

}  // namespace mxq::checkpoint
