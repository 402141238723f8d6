// The lists that --groups and --offsets take.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace mxq::cli {

// Row counts between commas or white space. Brackets are allowed, as Python prints a list.
absl::StatusOr<std::vector<int64_t>> ParseGroupRows(const std::string& text);

// The same counts, from a list of the rows at which the groups end.
absl::StatusOr<std::vector<int64_t>> ParseGroupEnds(const std::string& text);

}  // namespace mxq::cli
