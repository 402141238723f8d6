#include "mxq/checkpoint/quantized/dequantize_file.h"

#include <string>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/quantized/manifest.h"
#include "mxq/checkpoint/safetensors/file_kind.h"
#include "mxq/checkpoint/tasks/transfer.h"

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
        return InvalidArgument("%s is %s; expected F8_E4M3, F8_E5M2, F8_E4M3FNUZ or F8_E5M2FNUZ",
                               Quoted(name), NameOf(tensor.type));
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

// Removes all of the tensor's quantized parts from `unclaimed`, in both directions.
absl::StatusOr<QuantizedParts> TakeParts(const std::string& name, const QuantizeSpec& made_by,
                                         TensorMap& unclaimed) {
  QuantizedParts taken = {.name = name, .made_by = made_by};
  MXQ_ASSIGN_OR_RETURN(const Plan stored, Plan::Create(made_by));
  for (const Part part : stored.outputs()) {
    const TensorHeader expected = HeaderOfPart(stored, part, NameOfPart(name, part));
    const auto found = unclaimed.find(expected.name);
    if (found != unclaimed.end() && found->second.type == StoredType::kF8E8M0 && IsScales(part)) {
      found->second.type = StoredTypeOf(ScaleType::kE8M0);
    }
    MXQ_ASSIGN_OR_RETURN(const StoredTensor tensor, Take(unclaimed, expected));
    taken.parts[part] = ViewOf(tensor);
  }
  return taken;
}

absl::StatusOr<Task> PlanTensor(const QuantizedParts& tensor, const DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const Plan plan, tensor.DecodingPlan(options));
  const TensorHeader header = HeaderOfPart(plan, Part::kValues, tensor.name);
  return PlanTask(header, plan, tensor.parts, {{Part::kValues, {header}}});
}

absl::StatusOr<FilePlan> PlanFile(Safetensors source, const DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(const std::vector<QuantizedParts> quantized, TakeQuantized(source));
  FilePlan plan = {.metadata = std::move(source.metadata)};
  if (plan.metadata.empty()) MarkForPyTorch(plan.metadata);
  for (const QuantizedParts& tensor : quantized) {
    MXQ_ASSIGN_OR_RETURN(plan.tasks.emplace_back(),
                         AboutTensor(PlanTensor(tensor, options), tensor.name));
  }
  for (const auto& [name, tensor] : source.tensors) {
    plan.tasks.push_back(CopyTask(tensor, "not quantized"));
  }
  return plan;
}

}  // namespace

absl::StatusOr<Plan> QuantizedParts::DecodingPlan(const DequantizeOptions& options) const {
  DequantizeSpec spec = {made_by.encoding, options.dtype.value_or(made_by.dtype)};
  const Direction available = made_by.encoding.direction;
  spec.encoding.direction =
      options.direction.value_or(HasRowwise(available) ? Direction::kRowwise : Direction::kColwise);
  if (available != Direction::kBoth && available != spec.encoding.direction) {
    return InvalidArgument("it has only %s parts, not %s ones", NameOf(available),
                           NameOf(spec.encoding.direction));
  }
  return Plan::Create(std::move(spec));
}

std::string ContextOf(const Safetensors& file) {
  return Quoted(file.file->path().native()) +
         (IsQuantized(file) ? "" : ", which has no mxq metadata");
}

absl::StatusOr<std::vector<QuantizedParts>> TakeQuantized(Safetensors& file) {
  const auto recorded = file.metadata.extract(kManifestKey);
  MXQ_ASSIGN_OR_RETURN(const Manifest manifest,
                       recorded ? DecodeManifest(recorded.mapped()) : InferManifest(file.tensors));
  std::vector<QuantizedParts> quantized;
  for (const auto& [name, spec] : manifest) {
    MXQ_ASSIGN_OR_RETURN(quantized.emplace_back(),
                         AboutTensor(TakeParts(name, spec, file.tensors), name));
  }
  return quantized;
}

absl::StatusOr<FilePlan> PlanDequantize(const Path& input, const DequantizeOptions& options) {
  MXQ_ASSIGN_OR_RETURN(Safetensors source, OpenSafetensors(input));
  MXQ_RETURN_IF_ERROR(CheckNotCompressed(source));
  const std::string context = ContextOf(source);
  return WithContext(PlanFile(std::move(source), options), context);
}

}  // namespace mxq::checkpoint
