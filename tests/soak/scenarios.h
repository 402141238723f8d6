// What the clients do.
#pragma once

#include "mxq/tests/soak/caller.h"
#include "mxq/tests/soak/case.h"

namespace mxq::soak {

// Makes one or a few calls about `work`, and checks every reply. An error is a finding.
absl::Status PlayAnyScenario(Caller& caller, const Case& work);

// One of them, which brings operands of its own.
absl::Status Multiply(Caller& caller, const Case& work);

}  // namespace mxq::soak
