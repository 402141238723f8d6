#include "mxq/kernels/device.h"

#include <future>
#include <utility>

namespace mxq {

absl::StatusOr<StageSeconds> Device::Run(Job job) {
  const auto result = std::make_shared<std::promise<absl::StatusOr<StageSeconds>>>();
  Submit(std::move(job),
         [result](absl::StatusOr<StageSeconds> seconds) { result->set_value(std::move(seconds)); });
  return result->get_future().get();
}

}  // namespace mxq
