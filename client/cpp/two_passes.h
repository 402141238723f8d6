// Finding NVFP4's tensor scales in bounded memory, for groups that are too large to hold at once.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/work.h"

namespace mxq {

bool NeedsTwoPasses(const Plan& plan);

// Has `execute` find each group's maximum, and then quantize under the scales that those give.
absl::StatusOr<Statistics> RunInTwoPasses(
    const Work& work, const std::function<absl::StatusOr<Statistics>(const Work&)>& execute);

}  // namespace mxq
