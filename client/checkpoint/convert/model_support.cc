#include "mxq/client/checkpoint/convert/model_support.h"

#include <algorithm>
#include <string_view>

#include "absl/algorithm/container.h"
#include "mxq/client/checkpoint/convert/module_names.h"
#include "mxq/kernels/plan/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Making the ignore list takes time that grows faster than the square of a name's length.
constexpr size_t kMaxNameBytes = 1024;

// tests/interop converts a model of each of these types, and checks it against its modules.
constexpr std::string_view kKnownTypes[] = {
    "bert",        "deepseek_v3", "gemma2",           "gpt_oss",   "llama",        "llama4",
    "llama4_text", "llava",       "mistral",          "mixtral",   "phi3",         "qwen2",
    "qwen3",       "qwen3_5_moe", "qwen3_5_moe_text", "qwen3_moe", "qwen3_vl_moe", "t5"};

// Types whose experts, once split, transformers has no way to join again.
constexpr std::string_view kNoExpertLoader[] = {"gpt_oss", "qwen3_vl_moe", "qwen3_vl_moe_text"};

constexpr char kConv1dProblem[] =
    "GPT-2's Conv1D layers are not Linear, so engines would drop their scales; `mxq compress` can "
    "shrink the files for storage";

// Models with layers that look like Linear ones in the files, but that engines would load wrongly.
struct RefusedFamily {
  LazyRE2 model_types;
  const char* problem;
};

const RefusedFamily kRefusedFamilies[] = {
    {{"clvp|decision_transformer|gpt2|imagegpt|openai-gpt"}, kConv1dProblem},
    {{"ibert"}, "its QuantLinear layers are not Linear, so engines would drop their scales"},
    {{"diffusion_gemma|pe_audio_video|zamba|zamba2"},
     "it stores layers once and ties them into others, which engines would leave without scales"},
};

bool IsQuantized(const TensorHeader& tensor) {
  static const RE2 kCompanion(R"(\.(qweight|weight_packed|weight_scale)$|_scale_inv$)");
  return (tensor.name.ends_with(".weight") && BitsOf(tensor.type) <= 8) ||
         RE2::PartialMatch(tensor.name, kCompanion);
}

// Query, key and value side by side, where a Linear would stack them.
bool IsConv1d(const TensorHeader& tensor) {
  return tensor.name.ends_with(".c_attn.weight") && tensor.shape.size() == 2 &&
         tensor.shape[1] / 3 == tensor.shape[0];
}

absl::Status CheckTensor(const ModelTensor& tensor) {
  if (tensor.stored.name.size() > kMaxNameBytes) {
    return InvalidArgument("its name has %d bytes; the limit is %d", tensor.stored.name.size(),
                           kMaxNameBytes);
  }
  if (!tensor.scales && IsQuantized(tensor.stored)) {
    return InvalidArgument("it is %s, so the model is already quantized",
                           tensor.stored.TypeAndShape());
  }
  return IsConv1d(tensor.stored) ? absl::UnimplementedError(kConv1dProblem) : absl::OkStatus();
}

// The one dialect in which transformers loads the model's experts.
std::optional<Dialect> DialectForExperts(const ModelConfig& config) {
  if (absl::c_linear_search(kNoExpertLoader, config.model_type)) return std::nullopt;
  return config.model_type.starts_with("llama4") ? Dialect::kCompressedTensors : Dialect::kFp8;
}

}  // namespace

absl::Status CheckConvertible(const ModelConfig& config) {
  if (config.quantization_key && !config.block_fp8) {
    return InvalidArgument(
        "the model is already quantized: its %s has a %s; mxq reads only quant_method \"fp8\" with "
        "dynamic activations and a weight_block_size of two positive integers",
        kConfigName, *config.quantization_key);
  }
  for (const RefusedFamily& family : kRefusedFamilies) {
    if (!RE2::FullMatch(config.model_type, *family.model_types)) continue;
    return absl::UnimplementedError(
        absl::StrFormat("model_type %s: %s", Quoted(config.model_type), family.problem));
  }
  return absl::OkStatus();
}

absl::Status CheckConvertible(const ModelTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    MXQ_RETURN_IF_ERROR(AboutTensor(CheckTensor(tensor), name));
  }
  return absl::OkStatus();
}

std::vector<std::string> Caveats(std::span<const Linear> linears, const ModelTensors& tensors,
                                 const ModelConfig& config, Dialect dialect) {
  std::vector<std::string> caveats;
  if (!absl::c_linear_search(kKnownTypes, config.model_type)) {
    caveats.push_back(absl::StrFormat(
        "model_type %s is not known: each 2-D weight that no rule skips was taken for a Linear",
        Quoted(config.model_type)));
  }
  const auto is_quantized_expert = [](const Linear& linear) {
    return linear.quantized() && ExpertsOf(linear.module);
  };
  if (std::ranges::any_of(linears, is_quantized_expert)) {
    if (const std::optional<Dialect> loadable = DialectForExperts(config); !loadable) {
      caveats.emplace_back(
          "transformers cannot load this family's experts in any dialect, and no other engine was "
          "tried");
    } else if (dialect != loadable && dialect != Dialect::kModelOpt) {
      caveats.push_back(absl::StrFormat(
          "this is a mixture of experts, which transformers loads only with --dialect %s",
          NameOf(*loadable)));
    }
  }
  const auto is_f16_or_f32 = [&](const Linear& linear) {
    const StoredType type = tensors.at(linear.tensor).stored.type;
    return linear.quantized() && (type == StoredType::kF16 || type == StoredType::kF32);
  };
  if (dialect == Dialect::kCompressedTensors && std::ranges::any_of(linears, is_f16_or_f32)) {
    caveats.emplace_back(
        "the model is not bf16, but transformers must load it with dtype=bfloat16");
  }
  return caveats;
}

}  // namespace mxq::checkpoint
