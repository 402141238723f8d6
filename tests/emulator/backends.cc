// The back ends of the conformance suite, when it runs on the emulator.

#include <cstdlib>

#include "mxq/engine/devices/gpu_device.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

Backend Emulated(const std::string& width, const std::string& order, const std::string& codec) {
  const auto open = [=] {
    setenv("MXQ_EMULATOR_WIDTH", width.c_str(), /*overwrite=*/1);
    setenv("MXQ_EMULATOR_ORDER", order.c_str(), /*overwrite=*/1);
    setenv("MXQ_GPU_CODEC", codec.c_str(), /*overwrite=*/1);
    return gpu::OpenDevice(0);
  };
  return {.name = "emulated_" + width + "_" + order + "_" + codec, .device = "hip:0", .open = open};
}

}  // namespace

// The codec has no bearing on how threads cooperate, so each gets one of each width and order.
std::vector<Backend> Devices() {
  return {Emulated("32", "forward", "auto"), Emulated("32", "backward", "integer"),
          Emulated("64", "forward", "integer"), Emulated("64", "backward", "auto")};
}

std::vector<Backend> DevicesAndTargets() { return Devices(); }

}  // namespace mxq::test
