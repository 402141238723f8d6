#include "mxq/checkpoint/model/plain_tensors.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/model/family_table.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<PlainTensor> PlainOf(const ModelTensor& tensor) {
  PlainTensor plain = {tensor.Values(Dtype::kF32), tensor.quantized ? 0 : tensor.stored.bytes};
  if (!tensor.quantized) return plain;
  for (const StoredTensor* part : tensor.quantized->tensors()) plain.stored_bytes += part->bytes;
  plain.format = tensor.quantized->format;
  MXQ_ASSIGN_OR_RETURN(plain.input_scale, tensor.quantized->ReadInputScale());
  return plain;
}

}  // namespace

absl::StatusOr<std::vector<ExpertJoin>> FindJoins(const ModelFolder& model,
                                                  const ModelTensors& tensors, Dtype dtype) {
  if (!model.config.dialect) return std::vector<ExpertJoin>();
  const Path own_table = model.path / kExpertsTableName;
  MXQ_ASSIGN_OR_RETURN(const bool has_own, Exists(own_table));
  MXQ_ASSIGN_OR_RETURN(const FamilyTable table,
                       FamilyTable::Load(has_own ? std::optional(own_table) : std::nullopt));
  return JoinExperts(tensors, table.Find(model.config).value_or(Family()), dtype);
}

absl::StatusOr<std::map<std::string, PlainTensor>> PlainTensorsOf(const ModelFolder& model,
                                                                  const ModelTensors& tensors) {
  std::map<std::string, PlainTensor> all;
  for (const auto& [name, tensor] : tensors) {
    MXQ_ASSIGN_OR_RETURN(all[name], PlainOf(tensor));
  }
  MXQ_ASSIGN_OR_RETURN(const std::vector<ExpertJoin> joins, FindJoins(model, tensors, Dtype::kF32));
  for (const ExpertJoin& join : joins) {
    PlainTensor fused = {join.fused};
    for (const std::string& name : join.parts) {
      const PlainTensor part = std::move(all.extract(name).mapped());
      fused.stored_bytes += part.stored_bytes;
      fused.format = part.format;
      fused.input_scale = std::max(fused.input_scale, part.input_scale);
    }
    all[join.fused.name] = std::move(fused);
  }
  return all;
}

}  // namespace mxq::checkpoint
