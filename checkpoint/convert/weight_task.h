// The task that stores one tensor's matrices as a dialect has them in a format.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/shared_scales.h"
#include "mxq/checkpoint/model/dialect.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

struct WeightOrder {
  const Scheme& scheme;
  ScaleRule rule;
  View values;                         // Each of `matrices` in turn.
  std::vector<TensorHeader> matrices;  // Of one shape. Experts that stay fused have three sizes.
  std::vector<std::shared_ptr<SharedScale>> scales;  // Equally many for each, or none.
  std::optional<QuantizedWeight> stored;             // The same values, if they lie in that order,
  bool turns_stored = false;                         // or would once they are transposed.
  std::function<absl::StatusOr<View>(int64_t groups)> column_weights;  // May be null.
  std::optional<float> input_scale;
};

// It keeps the stored elements where that loses nothing, which it finds out when it is cut.
absl::StatusOr<Task> PlanWeight(const StoredTensor& source, const WeightOrder& order);

}  // namespace mxq::checkpoint
