// The CPU back end: Highway kernels, chosen at run time, on a pool of threads.
#pragma once

#include <memory>

#include "mxq/kernels/device.h"

namespace mxq::cpu {

// With `threads` zero, one for each core that this process may run on.
std::unique_ptr<Device> OpenDevice(int threads = 0);

}  // namespace mxq::cpu
