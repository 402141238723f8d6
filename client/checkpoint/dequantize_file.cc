#include "mxq/client/checkpoint/dequantize_file.h"

#include <string>
#include <utility>

#include "mxq/client/checkpoint/manifest.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// The tensor of which `name` is the part `part`, if it is.
std::optional<std::string> OwnerOf(const std::string& name, Part part) {
  const std::string suffix = NameOfPart("", part);
  if (!name.ends_with(suffix)) return std::nullopt;
  return name.substr(0, name.size() - suffix.size());
}

// Groups and padded layouts leave no trace in names and shapes, so only the plain case is guessed.
absl::StatusOr<Manifest> InferManifest(const TensorMap& tensors) {
  Manifest manifest;
  for (const auto& [name, tensor] : tensors) {
    if (OwnerOf(name, Part::kColwiseData) || OwnerOf(name, Part::kColwiseScales)) {
      return InvalidArgument("only rowwise parts can be read, not %s", Quoted(name));
    }
    if (const auto owner = OwnerOf(name, Part::kRowwiseData)) {
      const std::optional<Element> element = AsElement(tensor.type);
      if (!element) {
        return InvalidArgument("%s is %s; expected F8_E4M3 or F8_E5M2", Quoted(name),
                               NameOf(tensor.type));
      }
      manifest[*owner] = {.encoding = {.shape = tensor.shape, .element = *element}};
    }
    if (const auto owner = OwnerOf(name, Part::kRowwiseScales);
        owner && !manifest.contains(*owner)) {
      // In a map, data comes before its scales.
      return InvalidArgument("%s is missing", Quoted(NameOfPart(*owner, Part::kRowwiseData)));
    }
  }
  if (manifest.empty()) return InvalidArgument("no tensor is named NAME.rowwise_data");
  return manifest;
}

// Removes a tensor from `tensors`, if it is as `expected`.
absl::StatusOr<StoredTensor> Take(TensorMap& tensors, const TensorHeader& expected) {
  auto node = tensors.extract(expected.name);
  if (node.empty()) return InvalidArgument("%s is missing", Quoted(expected.name));
  const StoredTensor& found = node.mapped();
  const StoredType type = found.type == StoredType::kF8E8M0 ? StoredType::kU8 : found.type;
  if (type != expected.type || found.shape != expected.shape) {
    return InvalidArgument("%s is %s; expected %s", Quoted(found.name), found.TypeAndShape(),
                           expected.TypeAndShape());
  }
  return std::move(node.mapped());
}

// Removes all of the tensor's quantized parts from `unclaimed`, in both directions.
absl::StatusOr<Task> PlanTensor(const std::string& name, const QuantizeSpec& made_by,
                                const DequantizeOptions& options, TensorMap& unclaimed) {
  Task task = {.name = name};
  MXQ_ASSIGN_OR_RETURN(const Plan stored, Plan::Create(made_by));
  for (const Part part : stored.outputs()) {
    MXQ_ASSIGN_OR_RETURN(task.inputs[part],
                         Take(unclaimed, HeaderOfPart(stored, part, NameOfPart(name, part))));
  }

  DequantizeSpec spec = {made_by.encoding, options.dtype.value_or(made_by.dtype)};
  const Direction available = made_by.encoding.direction;
  spec.encoding.direction =
      options.direction.value_or(HasRowwise(available) ? Direction::kRowwise : Direction::kColwise);
  if (available != Direction::kBoth && available != spec.encoding.direction) {
    return InvalidArgument("it has only %s parts, not %s ones", NameOf(available),
                           NameOf(spec.encoding.direction));
  }
  MXQ_ASSIGN_OR_RETURN(task.plan, Plan::Create(std::move(spec)));
  task.outputs[Part::kValues] = HeaderOfPart(*task.plan, Part::kValues, name);
  return task;
}

absl::StatusOr<FileJob> PlanFile(Safetensors source, const DequantizeOptions& options) {
  const auto recorded = source.metadata.extract(kManifestKey);
  MXQ_ASSIGN_OR_RETURN(const Manifest manifest, recorded ? DecodeManifest(recorded.mapped())
                                                         : InferManifest(source.tensors));
  FileJob job = {.metadata = std::move(source.metadata)};
  if (job.metadata.empty()) MarkForPyTorch(job.metadata);
  for (const auto& [name, spec] : manifest) {
    absl::StatusOr<Task> task = PlanTensor(name, spec, options, source.tensors);
    MXQ_RETURN_IF_ERROR(AboutTensor(task.status(), name));
    job.tasks.push_back(*std::move(task));
  }
  for (const auto& [name, tensor] : source.tensors) {
    job.tasks.push_back(Task::Copy(tensor, "not quantized"));
  }
  return job;
}

}  // namespace

absl::StatusOr<FileJob> PlanDequantize(const Path& input, const DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(Safetensors source, OpenSafetensors(input));
  const char* caveat = source.metadata.contains(kManifestKey) ? "" : ", which has no mxq metadata";
  absl::StatusOr<FileJob> job = PlanFile(std::move(source), options);
  MXQ_RETURN_IF_ERROR(WithContext(job.status(), Quoted(input.native()) + caveat));
  return job;
}

}  // namespace mxq::checkpoint
