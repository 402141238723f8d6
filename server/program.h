// mxq-server from its start to its exit status.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"

namespace mxq::server {

// From the value of --device. This is the seam through which tests inject faults.
using DeviceOpener =
    std::function<absl::StatusOr<std::vector<std::unique_ptr<Device>>>(std::string_view names)>;

// Returns, or exits with, 0 after SIGTERM or SIGINT, 1 for a failure and 2 for a wrong call. Call
// it before any thread starts.
int RunProgram(int argc, const char* const* argv, const DeviceOpener& open_devices);

}  // namespace mxq::server
