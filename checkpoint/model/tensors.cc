#include "mxq/checkpoint/model/tensors.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/checkpoint/store/checksum.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

class Gatherer {
 public:
  Gatherer(TensorMap tensors, const ModelConfig& config)
      : unclaimed_(std::move(tensors)), config_(config) {}

  absl::StatusOr<ModelTensors> Gather() && {
    static const RE2 kOfKvCache(R"(\.([qkv]|prob)_scale$)");
    if (config_.quantizes_kv_cache)
      std::erase_if(unclaimed_,
                    [](auto& each) { return RE2::PartialMatch(each.first, kOfKvCache); });
    ModelTensors gathered;
    if (config_.dialect) MXQ_RETURN_IF_ERROR(ClaimWeights(gathered));
    for (auto& [name, tensor] : unclaimed_) {
      if (gathered.try_emplace(name, std::move(tensor)).second) continue;
      return InvalidArgument("tensor %s is there both quantized and not", Quoted(name));
    }
    return gathered;
  }

 private:
  // Last to first, so that a weight comes before the scales of its inputs.
  absl::Status ClaimWeights(ModelTensors& gathered) {
    for (const TensorMap all = unclaimed_; const auto& [name, tensor] : all | std::views::reverse) {
      const Scheme* scheme = unclaimed_.contains(name) ? SchemeOf(tensor) : nullptr;
      if (scheme == nullptr) continue;
      MXQ_ASSIGN_OR_RETURN(ModelTensor weight, Claim(tensor, *scheme));
      gathered[weight.stored.name] = weight;
    }
    return absl::OkStatus();
  }

  static std::string WeightOf(const StoredTensor& elements, const Scheme& scheme) {
    return elements.name.substr(0, elements.name.size() - std::string_view(scheme.data).size());
  }

  static std::string Beside(const std::string& name, const char* leaf) {
    return name.substr(0, name.rfind('.') + 1) + leaf;
  }

  // One that could have these elements. A dialect names the scales of all its FP8 formats alike.
  const Scheme* SchemeOf(const StoredTensor& elements) const {
    for (const Scheme& scheme : kSchemes) {
      if (scheme.dialect != config_.dialect || !elements.name.ends_with(scheme.data)) continue;
      if (!BlockFormatOf(scheme.format).is_fp4()) {
        if (elements.type == StoredType::kF8E4M3 && !elements.name.ends_with(scheme.scales))
          return &scheme;
        continue;
      }
      const auto scales = unclaimed_.find(WeightOf(elements, scheme) + scheme.scales);
      if (elements.type == StoredType::kU8 && scales != unclaimed_.end() &&
          (scales->second.type == StoredType::kF8E4M3) == (scheme.format == Format::kNvfp4)) {
        return &scheme;
      }
    }
    return nullptr;
  }

  absl::StatusOr<StoredTensor> Claim(const StoredTensor& elements, const std::string& name) {
    auto found = unclaimed_.extract(name);
    // DeepSeek-V4 has "M.scale" for "M.weight".
    if (found.empty()) found = unclaimed_.extract(Beside(name, "scale"));
    if (!found.empty()) return std::move(found.mapped());
    return InvalidArgument("tensor %s is %s, but no shard holds its scales, %s",
                           Quoted(elements.name), NameOf(elements.type), Quoted(name));
  }

  absl::StatusOr<ModelTensor> Claim(const StoredTensor& elements, const Scheme& scheme) {
    const std::string name = WeightOf(elements, scheme);
    QuantizedWeight weight = {.format = scheme.format,
                              .shape = elements.shape,
                              .elements = elements,
                              .are_inverted = scheme.inverts_tensor_scale()};
    unclaimed_.erase(elements.name);
    MXQ_ASSIGN_OR_RETURN(weight.scales, Claim(elements, name + scheme.scales));
    if (scheme.tensor_scale != nullptr) {
      MXQ_ASSIGN_OR_RETURN(weight.tensor_scales, Claim(elements, name + scheme.tensor_scale));
    }
    for (const char* of_inputs : {"input_scale", "input_global_scale"}) {
      if (auto found = unclaimed_.extract(Beside(name, of_inputs)))
        weight.input_scales = std::move(found.mapped());
    }
    unclaimed_.erase(Beside(name, "input_zero_point"));
    const bool is_fp4 = BlockFormatOf(scheme.format).is_fp4();
    const bool in_blocks = scheme.shapes == Scheme::Shapes::kDataInBlocks;
    if (is_fp4) {
      MXQ_RETURN_IF_ERROR(AboutTensor(Unpack(weight, in_blocks), name));
    } else {
      TellFp8(weight);
    }
    MXQ_RETURN_IF_ERROR(AboutTensor(weight.Check(), name));

    ModelTensor tensor = {elements, weight, /*is_turned=*/in_blocks};
    static_cast<TensorHeader&>(tensor.stored) = {name, is_fp4 ? StoredType::kF4 : elements.type,
                                                 weight.shape};
    if (tensor.is_turned) std::swap(tensor.stored.shape[1], tensor.stored.shape[2]);
    return tensor;
  }

  static absl::Status Unpack(QuantizedWeight& weight, bool in_blocks) {
    std::vector<int64_t>& shape = weight.shape;
    weight.block = BlockFormatOf(weight.format).block;
    const bool fits = in_blocks ? shape.size() == 4 && shape[3] == kBytesOfFp4Block &&
                                      shape[1] <= kMaxTransposedRows && weight.elements.bytes > 0
                                : !shape.empty() && shape.back() <= kMaxValues;
    if (!fits) {
      return InvalidArgument("its elements are %s, which is no shape for %s",
                             weight.elements.TypeAndShape(), BlockFormatOf(weight.format).name);
    }
    if (in_blocks) shape = {shape[0], shape[1], shape[2] * shape[3]};
    shape.back() *= 2;
    return absl::OkStatus();
  }

  // A model may mix formats, so the shape of each weight's scales tells its own.
  void TellFp8(QuantizedWeight& weight) const {
    const auto take = [&](Format format, std::optional<BlockShape> block = std::nullopt) {
      weight.format = format;
      weight.block = block.value_or(BlockFormatOf(format).block);
    };
    if (config_.dialect == Dialect::kFp8)
      return take(config_.fp8_block ? Format::kFp8Block : Format::kMxfp8, config_.fp8_block);
    if (!AsDtype(weight.scales.type)) return take(Format::kMxfp8);
    take(Format::kFp8Channel);
    if (weight.HasScaleForEachBlock()) return;
    const bool is_alone = weight.scales.shape.size() < 2;
    take(Format::kFp8Block, is_alone ? BlockShape{kWholeRow, kWholeRow} : config_.fp8_block);
  }

  TensorMap unclaimed_;
  const ModelConfig& config_;
};

bool LooksQuantized(const TensorHeader& tensor) {
  static const RE2 kCompanion(
      R"((\.(qweight|weight_(packed|zero_point|g_idx)|pre_quant_scale)|[._]weight_scale|_scale_inv)$)");
  const bool is_weight = tensor.name.ends_with(".weight") || tensor.name.ends_with("_blocks");
  return (is_weight && BitsOf(tensor.type) <= 8) || RE2::PartialMatch(tensor.name, kCompanion);
}

}  // namespace

View ModelTensor::Values(Dtype dtype) const {
  if (!quantized) return ViewOf(stored);
  View values = quantized->Decoded(dtype);
  values.name = stored.name;
  return is_turned ? Transposed(values) : values;
}

absl::StatusOr<ModelTensors> GatherTensors(const ModelFolder& model) {
  TensorMap all;
  for (const auto& [path, shard] : model.shards)
    all.insert(shard.tensors.begin(), shard.tensors.end());
  return Gatherer(std::move(all), model.config).Gather();
}

std::map<std::string, const ModelTensor*> ByStoredName(const ModelTensors& tensors) {
  std::map<std::string, const ModelTensor*> found;
  for (const auto& [name, tensor] : tensors)
    found[tensor.quantized ? tensor.quantized->elements.name : name] = &tensor;
  return found;
}

std::optional<Format> MainFormatOf(const ModelTensors& tensors) {
  std::map<Format, int64_t> bytes;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.quantized) bytes[tensor.quantized->format] += tensor.stored.bytes;
  }
  if (bytes.empty()) return std::nullopt;
  return std::ranges::max_element(bytes, {}, [](const auto& each) { return each.second; })->first;
}

absl::StatusOr<std::string> FingerprintOf(const ModelTensors& tensors) {
  constexpr int64_t kSampleBytes = 1024;
  RunningChecksum checksum;
  std::vector<std::byte> sample;
  for (const auto& [name, tensor] : tensors) {
    const StoredTensor& stored = tensor.stored;
    const std::string header = name + stored.TypeAndShape();
    checksum.Add(std::as_bytes(std::span(header)));
    sample.resize(std::min(stored.bytes, kSampleBytes));
    const int64_t last = stored.bytes - std::ssize(sample);
    for (const int64_t at : {int64_t{0}, last / 2, last}) {
      MXQ_RETURN_IF_ERROR(stored.Read(at, sample));
      checksum.Add(sample);
    }
  }
  return checksum.text();
}

absl::Status CheckAllRead(const ModelTensors& tensors, const ModelConfig& config) {
  if (config.is_rotated) {
    return InvalidArgument(
        "the config has a transform_config, and the weights mean nothing without those rotations");
  }
  for (const auto& [name, tensor] : tensors) {
    if (tensor.quantized || !LooksQuantized(tensor.stored)) continue;
    return InvalidArgument(
        "tensor %s: it is %s, so the model is already quantized; mxq reads only its own formats, "
        "in the dialects that it writes",
        Quoted(name), tensor.stored.TypeAndShape());
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
