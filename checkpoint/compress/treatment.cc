#include "mxq/checkpoint/compress/treatment.h"

#include "mxq/checkpoint/compress/exactness.h"

namespace mxq::checkpoint {
namespace {

Treatment RoundUnless(const std::optional<std::string>& reason, ChunkEncoding rounding) {
  return reason ? Treatment{.reason_to_keep = *reason} : Treatment{rounding};
}

Treatment ByPreset(const TensorHeader& tensor, bool is_moment, bool has_base, Preset preset) {
  if (preset == Preset::kExact) return {};
  if (is_moment) {
    if (tensor.type == StoredType::kF16) return {.reason_to_keep = "a moment in f16"};
    return RoundUnless(ReasonNeverToRound(tensor), ChunkEncoding::kE8M3);
  }
  if (preset == Preset::kMoments) return {.reason_to_keep = "not a moment"};
  if (const auto reason = ReasonToKeep(tensor)) return {.reason_to_keep = *reason};
  if (!has_base) return {.reason_to_keep = "not in a base"};
  // Between saves, a narrower weight moves by so few steps that their count is the smaller.
  if (tensor.type != StoredType::kF32) return {.reason_to_keep = "not f32"};
  return {ChunkEncoding::kMxfp8Change};
}

}  // namespace

Treatment TreatmentOf(const CompressedTensor& tensor, bool is_moment, const Wish& wish,
                      Preset preset) {
  const TensorHeader header = {wish.path, tensor.original.type, tensor.original.shape};
  if (!wish.lossy && preset == Preset::kExact) return {};
  if (wish.reason_to_keep) return {.reason_to_keep = *wish.reason_to_keep};
  if (wish.lossy) {
    Treatment named = RoundUnless(ReasonToKeep(header), ChunkEncoding::kMxfp8);
    if (named.rounding || preset == Preset::kExact) return named;
  }
  return ByPreset(header, is_moment, tensor.base.has_value(), preset);
}

}  // namespace mxq::checkpoint
