// The CPU back end: Highway kernels, chosen at run time, on a pool of threads.
#pragma once

#include <memory>
#include <string>

#include "mxq/kernels/device.h"

namespace mxq::cpu {

// The cores that this process may run on.
int UsableCores();

// With `threads` zero, one for each of them.
std::unique_ptr<Device> OpenDevice(int threads = 0, std::string name = "cpu");

}  // namespace mxq::cpu
