// From a device's name to a back end.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"

namespace mxq {

// `name` is "cpu", "cuda:N", "hip:N" or "auto"; anything else is INVALID_ARGUMENT. A device that
// was named and is absent is NOT_FOUND. "auto" takes the first GPU, or the CPU if there is none; a
// GPU that is there and does not work is an error.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name);

// The same for names separated by commas, or for "all", which is every GPU. Each "cpu" or "cpu:N"
// among several takes an equal share of the cores, and a plain one is numbered by its place.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(std::string_view names);

// The CPU with no threads of its own: jobs run on those that submit them.
std::unique_ptr<Device> OpenInlineCpu();

}  // namespace mxq
