// What becomes of each tensor of a model.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/shared_scales.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/selection/audience.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

// `wanted`, unless that leaves it to the format. Weights are converted once, so NVFP4's are
// searched.
ScaleRule RuleOfConversion(Format format, ScaleRule wanted);

class TensorPlanner {
 public:
  // All but `rule` must outlive the planner. `scales` is empty unless the format has them.
  TensorPlanner(std::span<const Linear> linears, const ExpertSplits& splits,
                const SharedScales& scales, const Audience& audience, ScaleRule rule);

  absl::StatusOr<Task> PlanTensor(const ModelTensor& tensor) const;

  // All that its outputs depend on.
  std::vector<SharedFile> SourcesOf(const ModelTensor& tensor) const;

  // Text that names the tensors with which it shares its tensor scales, if it has any.
  std::string SharersOf(const ModelTensor& tensor) const;

 private:
  Task PlanKept(const ModelTensor& tensor, const ExpertSplit* split, std::string reason) const;

  std::map<std::string_view, const Linear*> first_linear_;  // Of each tensor that has any.
  const ExpertSplits& splits_;
  const SharedScales& scales_;
  const Audience& audience_;
  const ScaleRule rule_;
};

}  // namespace mxq::checkpoint
