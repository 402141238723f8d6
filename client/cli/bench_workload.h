// What `mxq bench` times, and how it checks the results.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "mxq/client/cli/bench.h"
#include "mxq/client/cpp/client.h"

namespace mxq::cli {

// One thread's calls.
class Caller {
 public:
  virtual ~Caller() = default;

  virtual absl::Status Prepare() { return absl::OkStatus(); }  // Before each call, untimed.
  virtual absl::Status Call() = 0;

  // Compares the last call's results with the CPU's, and spoils them so they cannot pass again.
  virtual absl::Status Check() = 0;
};

struct Workload {
  int64_t input_bytes = 0;  // Of one call.
  int64_t output_bytes = 0;
  std::function<absl::StatusOr<std::unique_ptr<Caller>>()> new_caller;
};

// Rowwise e4m3, on Gaussian bf16. `client` must outlive the result.
absl::StatusOr<Workload> NewWorkload(const BenchFlags& flags, Client& client);

}  // namespace mxq::cli
