#include "mxq/checkpoint/quantized/quantize_file.h"

#include <utility>

#include "absl/strings/str_replace.h"
#include "mxq/base/json.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/quantized/manifest.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/checkpoint/tasks/transfer.h"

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

// The tensors of each input but the values.
using OtherInputs = std::map<Part, TensorMap>;

absl::StatusOr<View> FindInput(const StoredTensor& tensor, const Plan& plan, Part part,
                               const TensorMap& file) {
  const std::string input = absl::StrReplaceAll(NameOf(part), {{"_", " "}});
  const bool is_weights = part != Part::kActivationInput;
  const auto found = file.find(tensor.name);
  if (found == file.end())
    return InvalidArgument("the %s%s lacks it", is_weights ? "file of " : "", input);
  TensorHeader expected = HeaderOfPart(plan, part, tensor.name);
  if (IsOfGroups(part) && plan.group_count() == 1 && found->second.shape.size() == 1)
    expected.shape = {plan.cols()};
  if (found->second.type != expected.type || found->second.shape != expected.shape) {
    return InvalidArgument("it is %s, but its %s%s is %s; expected %s", tensor.TypeAndShape(),
                           is_weights ? "tensor of " : "", input, found->second.TypeAndShape(),
                           expected.TypeAndShape());
  }
  return ViewOf(found->second);
}

absl::Status RefuseNonfinite(const Task& task) {
  const uint64_t blocks = task.statistics.nonfinite_blocks();
  if (blocks == 0) return absl::OkStatus();
  return InvalidArgument(
      "NaN or Inf in %d of its blocks, which would become all NaN; --allow-nonfinite lets them",
      blocks);
}

absl::StatusOr<Task> PlanTensor(const StoredTensor& tensor, const QuantizeOptions& options,
                                const OtherInputs& others, Manifest& manifest) {
  const std::optional<Dtype> dtype = AsDtype(tensor.type);
  if (!dtype) return CopyTask(tensor, "not bf16, f16 or f32");
  if (tensor.shape.empty()) return CopyTask(tensor, "scalar");

  QuantizeSpec spec = options.spec;
  spec.dtype = *dtype;
  if (options.tensor_scale) spec.tensor_scales = TensorScales::kGiven;
  MXQ_ASSIGN_OR_RETURN(spec.encoding.shape, ShapeAfter(spec.fusion, tensor.shape));
  if (options.leading_groups) {
    MXQ_ASSIGN_OR_RETURN(spec.encoding.group_rows, LeadingGroups(spec));
  }
  // A plan has at least one group, so it cannot give the sums of none.
  const bool no_groups = options.leading_groups && spec.encoding.group_rows.empty();
  const bool empty_dbias = no_groups && std::exchange(spec.fusion.dbias, false);
  MXQ_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(std::move(spec)));
  manifest[tensor.name] = plan.spec();

  std::map<Part, View> inputs = {{Part::kValues, ViewOf(tensor)}};
  for (const auto& [part, file] : others) {
    MXQ_ASSIGN_OR_RETURN(inputs[part], FindInput(tensor, plan, part, file));
  }
  std::map<Part, std::vector<TensorHeader>> outputs;
  for (const Part part : plan.outputs()) {
    outputs[part] = {HeaderOfPart(plan, part, NameOfPart(tensor.name, part))};
  }
  if (empty_dbias) {
    outputs[Part::kDbias] = {
        {NameOfPart(tensor.name, Part::kDbias), StoredType::kF32, {0, plan.cols()}}};
  }
  const View given =
      ViewOfFloats(std::vector(plan.group_count(), options.tensor_scale.value_or(1)));
  if (options.tensor_scale) inputs[Part::kTensorScales] = given;
  Task task = PlanTask(tensor, plan, std::move(inputs), outputs);
  if (options.tensor_scale) {
    AlsoCopy(given, {{NameOfPart(tensor.name, Part::kTensorScales), given.type, given.shape}},
             task);
  }
  if (!options.allow_nonfinite) task.finish = RefuseNonfinite;
  return task;
}

}  // namespace

absl::StatusOr<FilePlan> PlanQuantize(const Path& input, const QuantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Safetensors source, OpenSafetensors(input));
  MXQ_RETURN_IF_ERROR(CheckNotCompressed(source));
  if (IsQuantized(source)) {
    return InvalidArgument("%s is already quantized: its metadata has the key \"%s\"",
                           Quoted(input.native()), kManifestKey);
  }
  OtherInputs others;
  for (const auto& [part, path] : {std::pair(Part::kActivationInput, options.activation_input),
                                   std::pair(Part::kRowWeights, options.row_weights),
                                   std::pair(Part::kColumnWeights, options.column_weights)}) {
    if (!path) continue;
    MXQ_ASSIGN_OR_RETURN(Safetensors file, OpenSafetensors(*path));
    others[part] = std::move(file.tensors);
  }

  FilePlan plan = {.metadata = source.metadata};
  Manifest manifest;
  for (const auto& [name, tensor] : source.tensors) {
    MXQ_ASSIGN_OR_RETURN(plan.tasks.emplace_back(),
                         AboutTensor(PlanTensor(tensor, options, others, manifest), name));
  }
  if (plan.metadata.empty()) MarkForPyTorch(plan.metadata);
  plan.metadata[kManifestKey] = EncodeManifest(manifest);
  MXQ_RETURN_IF_ERROR(
      WithContext(CheckJsonLimits(plan.metadata[kManifestKey]), "the output's manifest"));
  return plan;
}

}  // namespace mxq::checkpoint
