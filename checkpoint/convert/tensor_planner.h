// What becomes of each tensor of a model.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/selection/audience.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

class TensorPlanner {
 public:
  // The first three must outlive the planner.
  TensorPlanner(std::span<const Linear> linears, const ExpertSplits& splits,
                const Audience& audience, ScaleRule rule);

  absl::StatusOr<Task> PlanTensor(const ModelTensor& tensor) const;

 private:
  Task PlanKept(const ModelTensor& tensor, const ExpertSplit* split, std::string reason) const;

  std::map<std::string_view, const Linear*> first_linear_;  // Of each tensor that has any.
  const ExpertSplits& splits_;
  const Audience& audience_;
  const ScaleRule rule_;
};

}  // namespace mxq::checkpoint
