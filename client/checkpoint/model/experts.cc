#include "mxq/client/checkpoint/model/experts.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "mxq/kernels/plan/plan.h"
#include "mxq/kernels/plan/status.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Where K, the axis that blocks run along, is in [E, ·, ·].
enum class Axis : uint8_t { kLast, kMiddle, kEither };

struct Family {
  LazyRE2 model_types;
  Axis axis;
  int64_t interleaved = 1;  // With 2, gate and up alternate. Otherwise gate is the first half.
  bool split_required = false;
};

const Family kFamilies[] = {
    {{"qwen3_5_moe(_text)?|qwen[23]_moe|qwen3_next|deepseek_v[23]|glm4_moe"}, Axis::kLast},
    {{"qwen3_vl_moe(_text)?"}, Axis::kEither},
    {{"llama4(_text)?"}, Axis::kMiddle, 1, /*split_required=*/true},
    {{"gpt_oss"}, Axis::kMiddle, 2},
};

const Family* FamilyOf(const ModelConfig& config) {
  for (const Family& family : kFamilies) {
    if (RE2::FullMatch(config.model_type, *family.model_types) ||
        RE2::FullMatch(config.text_model_type, *family.model_types)) {
      return &family;
    }
  }
  return nullptr;
}

// Either of the two tensors may be square, but never both, so together they tell the axis.
absl::StatusOr<Axis> FindAxis(const std::string& experts, const Family& family,
                              const ModelTensors& tensors, const ModelConfig& config) {
  const int64_t hidden = config.hidden_size.value_or(0);
  const int64_t inner = config.expert_size.value_or(0);
  if (std::min(hidden, inner) < 1 || std::max(hidden, inner) > kMaxTransposedRows) {
    return InvalidArgument("%s must give hidden_size and the experts' intermediate size, up to %d",
                           kConfigName, kMaxTransposedRows);
  }
  const auto fits = [&](const char* projection, int64_t n, int64_t k, Axis axis) {
    const auto found = tensors.find(experts + projection);
    if (found == tensors.end()) return family.axis != Axis::kEither;
    const std::vector<int64_t>& shape = found->second.stored.shape;
    if (axis == Axis::kMiddle) std::swap(n, k);
    return shape.size() == 3 && shape == std::vector{config.experts.value_or(shape[0]), n, k};
  };
  for (const Axis axis : {Axis::kLast, Axis::kMiddle}) {
    if ((family.axis == axis || family.axis == Axis::kEither) &&
        fits("gate_up_proj", 2 * inner, hidden, axis) && fits("down_proj", hidden, inner, axis)) {
      return axis;
    }
  }
  return InvalidArgument(
      "the shapes of gate_up_proj and down_proj are not those of model_type %s with the experts, "
      "hidden size (%d) and intermediate size (%d) of %s",
      Quoted(config.model_type), hidden, inner, kConfigName);
}

}  // namespace

bool IsFusedExperts(const TensorHeader& tensor, const ModelConfig& config) {
  static const RE2 kStacked(R"(expert|moe|\.(in|out)put_linear\.)");
  // DBRX joins its experts' rows into one bare matrix.
  static const RE2 kJoined(R"((^|\.)experts\.([a-z_]+\.)?(w1|v1|w2|\w+_proj(_bias)?)$)");
  if (tensor.shape.size() == 2) return RE2::PartialMatch(tensor.name, kJoined);
  if (tensor.shape.size() < 2) return false;
  const bool is_stack = tensor.shape.size() == 3 && tensor.shape[0] == config.experts &&
                        std::min(tensor.shape[1], tensor.shape[2]) >= kBlockSize;
  return is_stack || RE2::PartialMatch(tensor.name, kStacked);
}

View ExpertSplit::Stack(View fused) const {
  if (!transposed) return fused;
  if (fused.shape.size() == 2) {
    fused.shape.insert(fused.shape.begin() + 1, 1);  // A bias is one row.
  }
  return Transposed(fused, interleaved);
}

std::vector<TensorHeader> ExpertSplit::Headers(StoredType type) const {
  std::vector<TensorHeader> headers;
  headers.reserve(names.size());
  for (const std::string& name : names) headers.push_back({name, type, shape});
  return headers;
}

absl::StatusOr<ExpertSplit> SplitExperts(const TensorHeader& fused, const ModelTensors& tensors,
                                         const ModelConfig& config) {
  static const RE2 kName(R"(((?:.*\.)?experts\.)(gate_up|down)_proj(_bias)?)");
  std::string experts;
  std::string projection;
  std::string bias;
  if (!RE2::FullMatch(fused.name, kName, &experts, &projection, &bias)) {
    return InvalidArgument("it is named neither experts.gate_up_proj nor experts.down_proj");
  }
  const Family* family = FamilyOf(config);
  if (family == nullptr) {
    return InvalidArgument("mxq has none for model_type %s", Quoted(config.model_type));
  }
  MXQ_ASSIGN_OR_RETURN(const Axis axis, FindAxis(experts, *family, tensors, config));

  const bool is_down = projection == "down";
  const auto parts = is_down ? std::vector{"down"} : std::vector{"gate", "up"};
  const int64_t n = is_down ? *config.hidden_size : *config.expert_size;
  const int64_t k = is_down ? *config.expert_size : *config.hidden_size;
  const int64_t count = fused.shape[0];
  if (!bias.empty() && fused.shape != std::vector{count, n * std::ssize(parts)}) {
    return InvalidArgument("it is not one bias for each expert");
  }
  if (count < 1 || count > kMaxGroups / 2) {
    return InvalidArgument("it has %d experts; expected 1 to %d", count, kMaxGroups / 2);
  }
  if (!AsDtype(tensors.at(fused.name).Values(Dtype::kF32).type)) {
    return InvalidArgument("it is not bf16, f16 or f32");
  }

  ExpertSplit split = {.shape = bias.empty() ? std::vector{n, k} : std::vector{n},
                       .transposed = axis == Axis::kMiddle,
                       .interleaved = is_down ? 1 : family->interleaved,
                       .required = family->split_required};
  for (int64_t expert = 0; expert < count; ++expert) {
    for (const char* part : parts) {
      split.names.push_back(
          absl::StrCat(experts, expert, ".", part, "_proj.", bias.empty() ? "weight" : "bias"));
    }
  }
  return split;
}

}  // namespace mxq::checkpoint
