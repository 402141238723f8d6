// The kernel benchmark's cases, and what times them.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/devices/device.h"
#include "mxq/tests/harness/guarded_run.h"

namespace mxq::bench {

inline constexpr int kRepeats = 11;

inline double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

struct Timing {
  std::vector<double> seconds;  // Of one launch, in each repeat.
  test::Result output;          // As a timed launch left it.
};

class Timer {
 public:
  virtual ~Timer() = default;

  virtual std::string description() const = 0;

  // The rate of a plain copy, in the bytes that BytesOf counts, per second.
  virtual absl::StatusOr<double> Ceiling() = 0;
  virtual bool ceiling_drifts() const { return false; }  // If so, take it again for each case.
  virtual int64_t BytesOf(const Plan& plan) const = 0;

  virtual absl::StatusOr<Timing> Time(const Plan& plan, const test::Parts& inputs) = 0;

  // Whether timed launches gave the right output.
  virtual absl::Status Check(const Plan& plan, const test::Parts& inputs,
                             const test::Result& output) = 0;
};

std::unique_ptr<Timer> NewCpuTimer();
absl::StatusOr<std::unique_ptr<Timer>> NewGpuTimer(const std::string& device,
                                                   int64_t rotation_bytes);

std::vector<std::string> ModeNames(bool only_mxfp8);

// A mode's plan for a shape, and Gaussian inputs for it.
absl::StatusOr<Plan> PlanFor(const std::string& mode, int64_t rows, int64_t cols, Dtype dtype,
                             Element element);
absl::StatusOr<test::Parts> GaussianInputs(const Plan& plan);

}  // namespace mxq::bench
