// Device groups and transposed data, as the ordinary tensors that they stand for.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/tests/harness/inputs.h"

namespace mxq::test {

Bytes TransposedCodes(const Bytes& matrix, int64_t rows, int64_t cols);

// The input Part::kGroups, with these numbers.
Bytes GroupsInput(const DeviceGroups& groups, const std::vector<int64_t>& numbers);

// The plan with the groups that `inputs` give, only the rows that they cover, and nothing
// transposed.
Plan PlainPlan(const Plan& plan, const Parts& inputs);

// Inputs or outputs of `plan` as those of `plain`. An error if an output is not zero past its end.
absl::StatusOr<Parts> PlainParts(const Plan& plan, const Plan& plain, Parts parts);

}  // namespace mxq::test
