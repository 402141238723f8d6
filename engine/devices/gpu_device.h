// The GPU back end.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"

namespace mxq::gpu {

// NOT_FOUND if the machine has no such GPU. Any other error is about one that it has.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int index);

}  // namespace mxq::gpu
