// Linked with mxq's own objects in place of the back ends: the real command line, on a CPU that has
// the ordered fault.

#include "mxq/engine/devices/cpu_device.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/tests/faults/failing_device.h"
#include "mxq/tests/faults/ordered_fault.h"

namespace mxq {

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view /*name*/) {
  return std::make_unique<test::FailingDevice>(cpu::OpenDevice(), test::IsOrderedToFail);
}

}  // namespace mxq
