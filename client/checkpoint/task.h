// What a command will do to each tensor. Planning reads only headers, and writes nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "mxq/client/checkpoint/safetensors.h"
#include "mxq/client/checkpoint/tensor.h"
#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq::checkpoint {

struct Task {
  static Task Copy(const StoredTensor& tensor, std::string reason);

  std::string name;
  std::optional<Plan> plan;  // Without one, Part::kValues is copied.
  std::string copy_reason;
  std::map<Part, StoredTensor> inputs;
  std::map<Part, TensorHeader> outputs;
  bool require_finite = false;  // A NaN or an Inf is an error, not a counted block.
  Statistics statistics;        // Set once the task has run.

  int64_t input_bytes() const;
  int64_t output_bytes() const;
};

// One safetensors file to be written.
struct FileJob {
  Metadata metadata;
  std::vector<Task> tasks;

  int64_t input_bytes() const;
};

// Input bytes read so far. Another thread may watch it.
using Progress = std::atomic<int64_t>;

// How `part` of `plan` is stored, as the tensor `name`.
TensorHeader HeaderOfPart(const Plan& plan, Part part, std::string name);

}  // namespace mxq::checkpoint
