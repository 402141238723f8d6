// A known-answer test of a device.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"

namespace mxq {

// It takes well under a millisecond, and has its own memory, so it can run beside other work.
class SelfTest {
 public:
  // `device` must outlive the test.
  static absl::StatusOr<SelfTest> Create(Device& device);

  // Uploads, quantizes, dequantizes and downloads values at the format's edges, and multiplies
  // small integers. An error if the device fails, gives a wrong byte, or takes longer than
  // `patience`; do not run it again then.
  absl::Status Run(std::chrono::seconds patience);

  // A GPU runs jobs in order, so the test may wait behind a long matmul. While the result lives,
  // Run also allows the time that a slow GPU takes for `plan`. Thread-safe.
  std::shared_ptr<const void> AllowFor(const AnyPlan& plan) const;

 private:
  struct Scratch;

  SelfTest(Device& device, std::shared_ptr<Scratch> scratch);
  absl::Status TestPlan(const Plan& plan, std::chrono::seconds patience);
  absl::Status TestMatmul(const MatmulPlan& plan, std::chrono::seconds patience);
  absl::Status RunOnScratch(const AnyPlan& plan, std::chrono::seconds patience);

  Device* device_;
  std::shared_ptr<Scratch> scratch_;  // Shared with a job that may never end.
};

}  // namespace mxq
