// The list that --groups takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace mxq::cli {

// Row counts between commas or white space. Brackets are allowed, as Python prints a list.
absl::StatusOr<std::vector<int64_t>> ParseGroupRows(const std::string& text);

}  // namespace mxq::cli
