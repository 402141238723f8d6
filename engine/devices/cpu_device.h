// The CPU back end: Highway kernels, chosen at run time, on a pool of threads.
#pragma once

#include <memory>
#include <string>

#include "mxq/engine/devices/device.h"

namespace mxq::cpu {

// With `threads` zero, one for each usable core.
std::unique_ptr<Device> OpenDevice(int threads = 0, std::string name = "cpu");

}  // namespace mxq::cpu
