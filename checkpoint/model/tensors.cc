#include "mxq/checkpoint/model/tensors.h"

#include "mxq/base/status.h"

namespace mxq::checkpoint {

absl::StatusOr<ModelTensors> GatherTensors(const ModelFolder& model) {
  ModelTensors tensors;
  for (const auto& [path, shard] : model.shards) {
    for (const auto& [name, tensor] : shard.tensors) tensors[name].stored = tensor;
  }
  const ModelConfig& config = model.config;
  if (!config.block_fp8 && !config.dialect) return tensors;

  const char* suffix = ScalesSuffixOf(config.dialect.value_or(Dialect::kFp8));
  for (auto& [name, tensor] : tensors) {
    if (tensor.stored.type != StoredType::kF8E4M3) continue;
    auto scales = tensors.extract(name + suffix);
    // DeepSeek-V4 has "M.scale" for "M.weight".
    if (scales.empty()) scales = tensors.extract(name.substr(0, name.rfind('.') + 1) + "scale");
    if (scales.empty()) {
      return InvalidArgument("tensor %s is F8_E4M3, but no shard holds its scales, %s",
                             Quoted(name), Quoted(name + suffix));
    }
    tensor.scales = {scales.mapped().stored, config.block_fp8.value_or(kDialectFormat.block)};
    MXQ_RETURN_IF_ERROR(AboutTensor(CheckScales(tensor.stored, *tensor.scales), name));
  }
  return tensors;
}

}  // namespace mxq::checkpoint
