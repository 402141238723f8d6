#include "mxq/client/checkpoint/quantize_file.h"

#include <utility>

#include "mxq/client/checkpoint/manifest.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<std::vector<int64_t>> LeadingGroups(const QuantizeSpec& spec) {
  const std::vector<int64_t>& shape = spec.encoding.shape;
  if (shape.size() < 2) return InvalidArgument("leading groups need 2 dimensions or more, not 1");
  const int64_t groups = shape.front();
  if (groups > kMaxGroups) {
    return InvalidArgument("%d groups are too many; the limit is %d", groups, kMaxGroups);
  }
  MXQ_ASSIGN_OR_RETURN(const Plan ungrouped, Plan::Create(spec));
  return std::vector<int64_t>(groups, groups > 0 ? ungrouped.rows() / groups : 0);
}

absl::StatusOr<StoredTensor> FindActivationInput(const StoredTensor& tensor,
                                                 const TensorMap& activations) {
  const auto found = activations.find(tensor.name);
  if (found == activations.end()) return InvalidArgument("the activation input lacks it");
  if (found->second.type != tensor.type || found->second.shape != tensor.shape) {
    return InvalidArgument("it is %s, but its activation input is %s", tensor.TypeAndShape(),
                           found->second.TypeAndShape());
  }
  return found->second;
}

absl::StatusOr<Task> PlanTensor(const StoredTensor& tensor, const QuantizeOptions& options,
                                const TensorMap& activations) {
  const std::optional<DType> dtype = AsDType(tensor.type);
  if (!dtype) return Task::Copy(tensor, "not bf16, f16 or f32");
  if (tensor.shape.empty()) return Task::Copy(tensor, "scalar");

  QuantizeSpec spec = options.spec;
  spec.dtype = *dtype;
  spec.encoding.shape = tensor.shape;
  if (options.leading_groups) {
    MXQ_ASSIGN_OR_RETURN(spec.encoding.group_rows, LeadingGroups(spec));
  }
  Task task = {.name = tensor.name, .inputs = {{Part::kValues, tensor}}};
  MXQ_ASSIGN_OR_RETURN(task.plan, Plan::Create(std::move(spec)));
  if (options.spec.fusion.backward) {
    MXQ_ASSIGN_OR_RETURN(task.inputs[Part::kActivationInput],
                         FindActivationInput(tensor, activations));
  }
  for (const Part part : task.plan->outputs()) {
    task.outputs[part] = HeaderOfPart(*task.plan, part, NameOfPart(tensor.name, part));
  }
  return task;
}

}  // namespace

absl::StatusOr<FileJob> PlanQuantize(const Path& input, const QuantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Safetensors source, OpenSafetensors(input));
  if (source.metadata.contains(kManifestKey)) {
    return InvalidArgument("%s is already quantized: its metadata has the key \"%s\"",
                           Quoted(input.native()), kManifestKey);
  }
  Safetensors activations;
  if (options.activation_input) {
    MXQ_ASSIGN_OR_RETURN(activations, OpenSafetensors(*options.activation_input));
  }

  FileJob job = {.metadata = source.metadata};
  Manifest manifest;
  for (const auto& [name, tensor] : source.tensors) {
    absl::StatusOr<Task> task = PlanTensor(tensor, options, activations.tensors);
    MXQ_RETURN_IF_ERROR(AboutTensor(task.status(), name));
    if (task->plan) manifest[name] = task->plan->spec();
    job.tasks.push_back(*std::move(task));
  }
  if (job.metadata.empty()) MarkForPyTorch(job.metadata);
  job.metadata[kManifestKey] = EncodeManifest(manifest);
  return job;
}

}  // namespace mxq::checkpoint
