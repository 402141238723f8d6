#include "mxq/engine/devices/device.h"

#include <future>
#include <utility>

namespace mxq {

int64_t Job::copied_bytes() const {
  int64_t bytes = 0;
  for (const Copy& copy : uploads) bytes += copy.bytes;
  for (const Copy& copy : downloads) bytes += copy.bytes;
  return bytes;
}

bool Job::tiny() const {
  if (plan && plan->compute_bound()) return false;
  return copied_bytes() + (plan ? plan->total_bytes() : 0) <= kTinyJobBytes;
}

absl::StatusOr<StageSeconds> Device::Run(Job job) {
  const auto result = std::make_shared<std::promise<absl::StatusOr<StageSeconds>>>();
  Submit(std::move(job),
         [result](absl::StatusOr<StageSeconds> seconds) { result->set_value(std::move(seconds)); });
  return result->get_future().get();
}

}  // namespace mxq
