// The back ends of this build, on this machine.

#include <cstdlib>
#include <string_view>

#include "hwy/targets.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/tests/harness/backend_test.h"

namespace mxq::test {
namespace {

// `target` is Highway's, and 0 is the best that the processor has.
Backend Cpu(const std::string& name, int64_t target) {
  const auto open = [target] {
    hwy::SetSupportedTargetsForTest(target);
    return OpenDevice("cpu");
  };
  return {.name = name, .device = "cpu", .open = open};
}

Backend Gpu(const std::string& name, const char* codec) {
  const char* asked = std::getenv("MXQ_TEST_DEVICE");
  const bool required = asked != nullptr && std::string_view(asked) != "cpu";
  const std::string device = required ? asked : MXQ_FIRST_GPU;
  const auto open = [=] {
    setenv("MXQ_GPU_CODEC", codec, /*overwrite=*/1);
    return OpenDevice(device);
  };
  return {.name = name, .device = device, .open = open, .may_be_absent = !required};
}

}  // namespace

std::vector<Backend> Devices() { return {Cpu("cpu", 0), Gpu("gpu", "auto")}; }

std::vector<Backend> DevicesAndTargets() {
  std::vector<Backend> backends = {Gpu("gpu", "auto"), Gpu("gpu_integer", "integer")};
  // The fall-back always runs, though a prebuilt Highway may not list it.
  for (int64_t targets = HWY_TARGETS & (hwy::SupportedTargets() | HWY_STATIC_TARGET); targets != 0;
       targets &= targets - 1) {
    const int64_t target = targets & -targets;
    backends.push_back(Cpu(std::string("cpu_") + hwy::TargetName(target), target));
  }
  return backends;
}

}  // namespace mxq::test
