#include "mxq/checkpoint/selection/model_support.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/model/guessing.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Making the ignore list takes time that grows faster than the square of a name's length.
constexpr size_t kMaxNameBytes = 1024;

bool IsQuantized(const TensorHeader& tensor) {
  static const RE2 kCompanion(R"(\.(qweight|weight_packed|weight_scale)$|_scale_inv$)");
  const bool is_weight = tensor.name.ends_with(".weight") || tensor.name.ends_with("_blocks");
  return (is_weight && BitsOf(tensor.type) <= 8) || RE2::PartialMatch(tensor.name, kCompanion);
}

absl::Status CheckTensor(const ModelTensor& tensor, const ModelConfig& config) {
  if (tensor.stored.name.size() > kMaxNameBytes) {
    return InvalidArgument("its name has %d bytes; the limit is %d", tensor.stored.name.size(),
                           kMaxNameBytes);
  }
  if (tensor.scales && config.dialect) {
    return InvalidArgument(
        "it is already quantized, as MXFP8; `mxq dequantize` gives a model that converts");
  }
  if (tensor.scales || !IsQuantized(tensor.stored)) return absl::OkStatus();
  return InvalidArgument(
      "it is %s, so the model is already quantized; mxq reads only quant_method \"fp8\" with "
      "dynamic activations and a weight_block_size of two positive integers",
      tensor.stored.TypeAndShape());
}

}  // namespace

absl::Status CheckConvertible(const ModelTensors& tensors, const ModelConfig& config) {
  for (const auto& [name, tensor] : tensors) {
    MXQ_RETURN_IF_ERROR(AboutTensor(CheckTensor(tensor, config), name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Family> FindFamily(const FamilyTable& table, const ModelTensors& tensors,
                                  const ModelConfig& config, bool guess) {
  absl::StatusOr<Family> family = table.Find(config);
  const auto is_known = [&](const auto& each) {
    return family->Knows(family->Parse(each.first).key);
  };
  if (family.ok() && std::ranges::none_of(tensors, is_known)) {
    family = absl::NotFoundError("no weight is named as in the repeated layers of the model_type " +
                                 Quoted(config.model_type));
  }
  if (!family.ok() && !guess) {
    return absl::UnimplementedError(
        absl::StrCat(family.status().message(),
                     "; --guess goes by the family that it is most like, and --table takes what "
                     "scripts/survey has found of it"));
  }
  if (!family.ok()) family = NearestFamily(table, tensors);
  SortUnknownWeights(table, tensors, guess, *family);
  return family;
}

}  // namespace mxq::checkpoint
