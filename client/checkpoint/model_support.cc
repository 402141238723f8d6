#include "mxq/client/checkpoint/model_support.h"

#include <algorithm>
#include <string_view>

#include "absl/algorithm/container.h"
#include "mxq/client/checkpoint/skip_rules.h"
#include "mxq/kernels/plan/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// tests/interop loads a converted model of each of these types.
constexpr std::string_view kKnownTypes[] = {"bert", "gemma2", "llama", "llava", "mistral",
                                            "phi3", "qwen2",  "qwen3", "t5"};

constexpr char kConv1dProblem[] =
    "GPT-2's Conv1D layers are not Linear, so engines would drop their scales; `mxq quantize` can "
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
  static const RE2 kCompanion(R"(\.(qweight|weight_packed|weight_scale|weight_scale_inv)$)");
  return (tensor.name.ends_with(".weight") && BitsOf(tensor.type) <= 8) ||
         RE2::PartialMatch(tensor.name, kCompanion);
}

bool IsFusedExperts(const TensorHeader& tensor) {
  static const RE2 kStacked("expert|moe");
  // DBRX joins its experts' rows into one bare matrix.
  static const RE2 kJoined(R"(\.experts\.(\w+\.)?(w1|v1|w2|\w+_proj)$)");
  if (tensor.shape.size() == 2) return RE2::PartialMatch(tensor.name, kJoined);
  return tensor.shape.size() > 2 && RE2::PartialMatch(tensor.name, kStacked);
}

// Query, key and value side by side, where a Linear would stack them.
bool IsConv1d(const TensorHeader& tensor) {
  return tensor.name.ends_with(".c_attn.weight") && tensor.shape.size() == 2 &&
         tensor.shape[1] / 3 == tensor.shape[0];
}

absl::Status CheckTensor(const TensorHeader& tensor) {
  if (IsQuantized(tensor)) {
    return InvalidArgument("it is %s, so the model is already quantized", tensor.TypeAndShape());
  }
  if (IsFusedExperts(tensor)) {
    return absl::UnimplementedError(absl::StrFormat(
        "it holds fused experts (%s), which mxq cannot convert", tensor.TypeAndShape()));
  }
  return IsConv1d(tensor) ? absl::UnimplementedError(kConv1dProblem) : absl::OkStatus();
}

bool IsExpert(const TensorHeader& tensor) {
  return tensor.name.find(".experts.") != std::string::npos;
}

bool IsF16OrF32Matrix(const TensorHeader& tensor) {
  return IsWeightMatrix(tensor) &&
         (tensor.type == StoredType::kF16 || tensor.type == StoredType::kF32);
}

}  // namespace

absl::Status CheckConvertible(std::span<const TensorHeader> tensors, const ModelConfig& config) {
  if (config.quantization_key) {
    return InvalidArgument("the model is already quantized: its %s has a %s", kConfigName,
                           *config.quantization_key);
  }
  for (const RefusedFamily& family : kRefusedFamilies) {
    if (!RE2::FullMatch(config.model_type, *family.model_types)) continue;
    return absl::UnimplementedError(
        absl::StrFormat("model_type %s: %s", Quoted(config.model_type), family.problem));
  }
  for (const TensorHeader& tensor : tensors) {
    MXQ_RETURN_IF_ERROR(AboutTensor(CheckTensor(tensor), tensor.name));
  }
  return absl::OkStatus();
}

std::vector<std::string> Caveats(std::span<const TensorHeader> tensors, const ModelConfig& config) {
  std::vector<std::string> caveats;
  if (!absl::c_linear_search(kKnownTypes, config.model_type)) {
    caveats.push_back(absl::StrFormat(
        "model_type %s is not known: each 2-D weight that no rule skips was taken for a Linear",
        Quoted(config.model_type)));
  }
  if (std::ranges::any_of(tensors, IsExpert)) {
    caveats.emplace_back(
        "this is a mixture of experts, which transformers cannot load in this dialect");
  }
  if (std::ranges::any_of(tensors, IsF16OrF32Matrix)) {
    caveats.emplace_back(
        "the model is not bf16, but transformers must load it with dtype=bfloat16");
  }
  return caveats;
}

}  // namespace mxq::checkpoint
