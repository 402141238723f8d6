#include "mxq/checkpoint/selection/model_support.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/model/guessing.h"

namespace mxq::checkpoint {
namespace {

// Making the ignore list takes time that grows faster than the square of a name's length.
constexpr size_t kMaxNameBytes = 1024;

}  // namespace

absl::Status CheckConvertible(const ModelTensors& tensors, const ModelConfig& config) {
  for (const auto& [name, tensor] : tensors) {
    if (name.size() <= kMaxNameBytes) continue;
    return AboutTensor(
        InvalidArgument("its name has %d bytes; the limit is %d", name.size(), kMaxNameBytes),
        name);
  }
  return CheckAllRead(tensors, config);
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
