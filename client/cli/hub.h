// Models on the Hugging Face Hub, which the Python package downloads.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/store/storage.h"

namespace mxq::cli {

// Whether `model` is written as ORG/NAME, and nothing here has that path.
absl::StatusOr<bool> IsOnHub(const std::string& model);

// `model` itself, or if it is on the Hub, the folder into which the program mxq-hub has put it.
absl::StatusOr<checkpoint::Path> FindModel(const std::string& model,
                                           const std::optional<std::string>& revision);

}  // namespace mxq::cli
