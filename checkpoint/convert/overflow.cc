#include "mxq/checkpoint/convert/overflow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/kernels/format/element.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

absl::StatusOr<double> LargestOfBlock(const StoredTensor& elements, int64_t block, int scale) {
  std::array<std::byte, kBlockSize> codes;
  MXQ_RETURN_IF_ERROR(elements.Read(block * kBlockSize, codes));
  std::array<float, kBlockSize> values;
  Widen(elements.type, codes.data(), values);
  const auto [least, most] = std::ranges::minmax(values);
  return std::ldexp(double{std::max(-least, most)}, scale - static_cast<int>(kF32Bias));
}

// Reads the scales, and only those blocks whose scales are high enough to tell.
absl::Status CheckBelow(Dtype dtype, const StoredTensor& elements, const StoredTensor& scales) {
  constexpr int64_t kBatch = 1 << 18;
  const float largest = LargestFinite(dtype);
  const int safe_scale = std::ilogb(largest) - FormatOf(Element::kE4M3).emax + kF32Bias;
  std::vector<uint8_t> batch;
  for (int64_t first = 0; first < scales.bytes; first += kBatch) {
    batch.resize(std::min(kBatch, scales.bytes - first));
    MXQ_RETURN_IF_ERROR(scales.Read(first, std::as_writable_bytes(std::span(batch))));
    if (std::ranges::max(batch) <= safe_scale) continue;
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      if (batch[i] <= safe_scale) continue;
      MXQ_ASSIGN_OR_RETURN(const double value, LargestOfBlock(elements, first + i, batch[i]));
      if (value <= largest) continue;
      return InvalidArgument(
          "a value rounds to %g, which an engine would decode to Inf in %s; --skip would copy it",
          value, NameOf(dtype));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFiniteInEngines(const Task& task) {
  if (const uint64_t blocks = task.statistics.nonfinite_blocks(); blocks > 0) {
    return InvalidArgument("NaN or Inf in %d of its blocks", blocks);
  }
  const Dtype dtype = AsDtype(task.tensor.type).value_or(Dtype::kBf16);
  const size_t matrices = task.outputs.size() / 2;
  for (size_t i = 0; i < matrices; ++i) {
    MXQ_RETURN_IF_ERROR(CheckBelow(dtype, task.outputs[i], task.outputs[matrices + i]));
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
