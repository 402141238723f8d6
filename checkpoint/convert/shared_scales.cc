#include "mxq/checkpoint/convert/shared_scales.h"

#include <algorithm>
#include <utility>

#include "mxq/base/shortage.h"
#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/checkpoint/selection/fused_sets.h"
#include "mxq/kernels/format/float_scale.h"

namespace mxq::checkpoint {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;  // It stays in a core's own cache.

// Under a power of two, MXFP4's scales are e4m3 values, as far as those reach.
float PowerOfTwoScaleFor(float largest) {
  const float scale = F32FromBits((F32Bits(largest / 1024) + 0x7FFFFF) & kF32InfBits);
  return IsTensorScale(scale) ? scale : TensorScaleFor(largest);
}

View ValuesOf(const ModelTensor& tensor, std::optional<int64_t> expert) {
  View values = tensor.quantized ? tensor.quantized->Decoded(Dtype::kF32) : ViewOf(tensor.stored);
  if (!expert) return values;
  return SliceOf(values, *expert, {"", values.type, {values.shape[1], values.shape[2]}});
}

}  // namespace

void SharedScale::Add(const ModelTensor& tensor, View values) {
  for (int64_t at = 0; at < values.bytes; at += kPieceBytes)
    pieces_.push_back({members_.size(), at});
  members_.push_back(std::move(values));
  files_.push_back(tensor.stored.file);
  names_ += Quoted(tensor.stored.name);
  if (!tensor.quantized) return;
  for (const StoredTensor* part : quantized_.emplace_back(*tensor.quantized).tensors())
    files_.push_back(part->file);
}

absl::StatusOr<std::optional<float>> SharedScale::FindKept(bool inverted) const {
  if (quantized_.size() < members_.size()) return std::nullopt;
  std::optional<float> kept;
  for (const QuantizedWeight& weight : quantized_) {
    if (!weight.tensor_scales) return std::nullopt;
    MXQ_ASSIGN_OR_RETURN(const std::vector<float> scales, weight.ReadTensorScales());
    for (const float scale : scales) {
      if (!IsTensorScale(scale) || kept.value_or(scale) != scale) return std::nullopt;
      kept = scale;
    }
  }
  if (!kept || !inverted) return kept;
  // An inverse that is stored may not be the inverse of its inverse.
  MXQ_ASSIGN_OR_RETURN(const auto inverses, quantized_.front().ReadTensorScales(inverted));
  return inverses.front();
}

absl::StatusOr<float> SharedScale::Get(bool inverted) {
  MXQ_ASSIGN_OR_RETURN(const std::optional<float> kept, FindKept(inverted));
  if (kept) return *kept;
  std::vector<std::byte> buffer;
  for (size_t piece = begun_++; piece < pieces_.size(); piece = begun_++) {
    const absl::StatusOr<float> largest =
        ReportingShortage([&] { return ReadLargest(pieces_[piece], buffer); });
    const std::lock_guard lock(mutex_);
    status_.Update(largest.status());
    largest_ = std::max(largest_, largest.value_or(0));
    if (++ended_ == pieces_.size() || !status_.ok()) changed_.notify_all();
    if (!status_.ok()) break;
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return ended_ == pieces_.size() || !status_.ok(); });
  MXQ_RETURN_IF_ERROR(status_);
  const bool is_mxfp4 = std::ranges::count(quantized_, Format::kMxfp4, &QuantizedWeight::format) ==
                        std::ssize(members_);
  const float scale = is_mxfp4 ? PowerOfTwoScaleFor(largest_) : TensorScaleFor(largest_);
  return inverted ? 1 / scale : scale;
}

absl::StatusOr<float> SharedScale::ReadLargest(const Piece& piece,
                                               std::vector<std::byte>& buffer) const {
  const View& values = members_[piece.member];
  buffer.resize(std::min(kPieceBytes, values.bytes - piece.at));
  MXQ_RETURN_IF_ERROR(values.read(piece.at, buffer));
  return LargestFiniteIn(*AsDtype(values.type), buffer);
}

SharedScales ShareScales(std::span<const Linear> linears, const ModelTensors& tensors,
                         const Family& family) {
  std::vector<std::shared_ptr<SharedScale>> of_linears(linears.size());
  for (const FusedSet& set : FindFusedSets(linears, family, Bond::kTensorScale)) {
    if (!BlockFormatOf(linears[set.front()].format).has_tensor_scales()) continue;
    const auto scale = std::make_shared<SharedScale>();
    for (const Linear* last = nullptr; const size_t i : set) {
      const Linear& linear = linears[i];
      const ModelTensor& tensor = tensors.at(linear.tensor);
      if (last == nullptr || last->tensor != linear.tensor || last->expert != linear.expert)
        scale->Add(tensor, ValuesOf(tensor, linear.expert));
      last = &linear;
      of_linears[i] = scale;
    }
  }
  SharedScales scales;
  for (size_t i = 0; i < linears.size(); ++i) {
    if (of_linears[i]) scales[linears[i].tensor].push_back(of_linears[i]);
  }
  return scales;
}

}  // namespace mxq::checkpoint
