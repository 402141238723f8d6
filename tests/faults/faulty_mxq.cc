// Linked with mxq's own objects in place of the back ends and the storage: the real command line,
// on a CPU and on files that have the ordered fault.

#include "mxq/engine/devices/cpu_device.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/tests/faults/failing_device.h"
#include "mxq/tests/faults/failing_storage.h"
#include "mxq/tests/faults/ordered_fault.h"

namespace mxq {

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view /*name*/) {
  return std::make_unique<test::FailingDevice>(cpu::OpenDevice(), test::IsOrderedToFail);
}

checkpoint::Storage& checkpoint::StorageOf(const Path& /*path*/) {
  static auto* const storage = new test::FailingStorage(LocalStorage(), test::IsOrderedToFail);
  return *storage;
}

}  // namespace mxq
