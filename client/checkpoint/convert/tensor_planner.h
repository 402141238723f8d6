// What becomes of each tensor of a model.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/client/checkpoint/convert/linear.h"
#include "mxq/client/checkpoint/convert/selection.h"
#include "mxq/client/checkpoint/model/experts.h"
#include "mxq/client/checkpoint/model/tensors.h"
#include "mxq/client/checkpoint/task.h"

namespace mxq::checkpoint {

class TensorPlanner {
 public:
  // Chooses what to quantize, over the whole model. `tensors` must outlive the planner.
  TensorPlanner(const ModelTensors& tensors, const ModelConfig& config, Choices choices);

  std::span<const Linear> linears() const { return linears_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  absl::StatusOr<Task> PlanTensor(const ModelTensor& tensor, ScaleRule rule, Dialect dialect) const;

 private:
  void AddLinears(const ModelTensor& tensor, const ModelTensors& tensors,
                  const ModelConfig& config);
  Task PlanKept(const ModelTensor& tensor, const ExpertSplit* split, std::string reason) const;

  std::vector<Linear> linears_;
  std::map<std::string, size_t> first_linear_;  // Of each tensor that has any.
  std::map<std::string, absl::StatusOr<ExpertSplit>> splits_;
  bool quantizes_fused_experts_ = false;
  std::vector<std::string> warnings_;
};

}  // namespace mxq::checkpoint
