// The engine of `--device auto`, for work that is mostly reading and writing.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "mxq/client/cpp/client.h"

namespace mxq::cli {

// Opening and closing a GPU takes longer than many whole jobs do, and a few cores keep up with a
// disk. So this starts on the CPU. Once that has been the limit for a while, it opens any GPU in
// the background, and goes on there. Only use it for work whose bytes are the same on both.
absl::StatusOr<std::unique_ptr<Client>> NewOnDemandGpuClient();

}  // namespace mxq::cli
