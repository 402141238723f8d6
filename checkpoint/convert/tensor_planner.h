// What becomes of each tensor of a model.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/checkpoint/convert/plan_layers.h"
#include "mxq/checkpoint/convert/weight_task.h"
#include "mxq/checkpoint/model/experts.h"
#include "mxq/checkpoint/model/tensors.h"
#include "mxq/checkpoint/tasks/task.h"

namespace mxq::checkpoint {

class TensorPlanner {
 public:
  // All three must outlive the planner.
  TensorPlanner(const Layers& layers, const ExpertSplits& splits, const ConvertOptions& options);

  // The options' rule is for their format. Weights are converted once, so NVFP4's are searched by
  // default, as are those of MXFP4 with a calibration.
  ScaleRule RuleOf(Format format) const;

  absl::StatusOr<Task> PlanTensor(const ModelTensor& tensor) const;

  // All that its outputs depend on.
  std::vector<SharedFile> SourcesOf(const ModelTensor& tensor) const;

  // Text that names the tensors with which it shares its tensor scales, if it has any, and
  // gives that of its inputs.
  std::string SharersOf(const ModelTensor& tensor) const;

 private:
  bool HasOwnRule(Format format) const;
  ScaleRule RuleFor(const ModelTensor& tensor, Format format) const;
  void AddCalibration(const Linear& linear, WeightOrder& order) const;
  Task PlanKept(const ModelTensor& tensor, const ExpertSplit* split, std::string reason) const;

  std::map<std::string_view, const Linear*> first_linear_;  // Of each tensor that has any.
  const Layers& layers_;
  const ExpertSplits& splits_;
  const ConvertOptions& options_;
  const bool names_formats_;
};

}  // namespace mxq::checkpoint
