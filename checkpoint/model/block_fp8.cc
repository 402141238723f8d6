#include "mxq/checkpoint/model/block_fp8.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/kernels/format/element.h"

namespace mxq::checkpoint {
namespace {

// Values that are worked on at once, few enough to stay in a core's own cache.
constexpr int64_t kBatch = 1 << 14;

StoredType TypeOfScales(const BlockScales& scales) {
  return scales.tensor.type == StoredType::kU8 ? StoredType::kF8E8M0 : scales.tensor.type;
}

absl::StatusOr<std::vector<float>> ReadFloats(const StoredTensor& tensor, StoredType type,
                                              int64_t first, int64_t count) {
  std::vector<std::byte> bytes(count * WidthOf(type));
  MXQ_RETURN_IF_ERROR(tensor.Read(first * WidthOf(type), bytes));
  std::vector<float> floats(count);
  Widen(type, bytes.data(), floats);
  return floats;
}

// Multiplies `values`, which stand from `first` on in matrices of `shape`, by their scales.
absl::Status Scale(const std::vector<int64_t>& shape, const BlockScales& scales, int64_t first,
                   std::span<float> values) {
  const int64_t rows = shape[shape.size() - 2];
  const int64_t cols = shape.back();
  const auto [block_rows, block_cols] = scales.block;
  while (!values.empty()) {
    const int64_t row = first / cols;
    const int64_t begin = first % cols;
    const int64_t end = std::min(cols, begin + std::ssize(values));
    const int64_t line = row / rows * CeilDiv(rows, block_rows) + row % rows / block_rows;
    MXQ_ASSIGN_OR_RETURN(const std::vector<float> factors,
                         ReadFloats(scales.tensor, TypeOfScales(scales),
                                    line * CeilDiv(cols, block_cols) + begin / block_cols,
                                    CeilDiv(end, block_cols) - begin / block_cols));
    int64_t col = begin;
    for (const float factor : factors) {
      const int64_t count = std::min(end, RoundUp(col + 1, block_cols)) - col;
      for (float& value : values.subspan(col - begin, count)) value *= factor;
      col += count;
    }
    first += end - begin;
    values = values.subspan(end - begin);
  }
  return absl::OkStatus();
}

absl::Status Store(std::span<const float> values, Dtype dtype, std::byte* to) {
  if (dtype == Dtype::kF32) {
    std::memcpy(to, values.data(), values.size_bytes());
    return absl::OkStatus();
  }
  for (const float value : values) {
    if (!(std::abs(value) <= LargestFinite(dtype))) return InvalidArgument("it holds NaN or Inf");
    const uint16_t bits = NarrowToBf16(value);
    std::memcpy(to, &bits, sizeof(bits));
    to += sizeof(bits);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckScales(const TensorHeader& elements, const BlockScales& scales) {
  std::vector<int64_t> shape = elements.shape;
  if (shape.size() >= 2) {
    // Not CeilDiv, which an empty tensor's sizes could overflow.
    const auto blocks = [](int64_t size, int64_t block) {
      return size / block + (size % block > 0);
    };
    shape.back() = blocks(shape.back(), scales.block.cols);
    shape[shape.size() - 2] = blocks(shape[shape.size() - 2], scales.block.rows);
  }
  const StoredType type = TypeOfScales(scales);
  if (shape.size() >= 2 && scales.tensor.shape == shape &&
      (AsDtype(type) || type == StoredType::kF8E8M0)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "it is %s, so %s, which is %s, is not one scale for each block of %d by %d",
      elements.TypeAndShape(), Quoted(scales.tensor.name), scales.tensor.TypeAndShape(),
      scales.block.rows, scales.block.cols);
}

View Decoded(const StoredTensor& elements, const BlockScales& scales, Dtype dtype) {
  const int64_t width = SizeOf(dtype);
  const auto read = [=](int64_t at, std::span<std::byte> into) {
    const int64_t count = std::ssize(into) / width;
    for (int64_t done = 0; done < count; done += kBatch) {
      const int64_t first = at / width + done;
      MXQ_ASSIGN_OR_RETURN(std::vector<float> values, ReadFloats(elements, elements.type, first,
                                                                 std::min(kBatch, count - done)));
      MXQ_RETURN_IF_ERROR(Scale(elements.shape, scales, first, values));
      MXQ_RETURN_IF_ERROR(Store(values, dtype, &into[done * width]));
    }
    return absl::OkStatus();
  };
  return {{elements.name, StoredTypeOf(dtype), elements.shape},
          elements.bytes / WidthOf(elements.type) * width,
          read,
          /*computed=*/true};
}

absl::StatusOr<bool> FitMxfp8(const BlockScales& scales) {
  if (scales.block.cols % kDialectFormat.block.cols != 0) return false;
  const int64_t count = scales.tensor.bytes / WidthOf(scales.tensor.type);
  for (int64_t first = 0; first < count; first += kBatch) {
    MXQ_ASSIGN_OR_RETURN(
        const std::vector<float> batch,
        ReadFloats(scales.tensor, TypeOfScales(scales), first, std::min(kBatch, count - first)));
    if (!std::ranges::all_of(batch, [](float scale) { return NarrowToE8M0(scale).has_value(); }))
      return false;
  }
  return true;
}

View FiniteElements(const StoredTensor& elements) {
  const auto read = [elements](int64_t at, std::span<std::byte> into) {
    MXQ_RETURN_IF_ERROR(elements.Read(at, into));
    for (const int nan : {0x7F, 0xFF}) {
      if (std::memchr(into.data(), nan, into.size())) return InvalidArgument("it holds NaN");
    }
    return absl::OkStatus();
  };
  return {elements, elements.bytes, read};
}

// MXFP8's scales are themselves a matrix with these block scales, whose elements are all one.
View RepeatedExponents(const TensorHeader& header, const BlockScales& scales) {
  const BlockScales narrowed = {scales.tensor,
                                {scales.block.rows, scales.block.cols / kDialectFormat.block.cols}};
  const auto read = [shape = header.shape, narrowed](int64_t at, std::span<std::byte> into) {
    std::vector<float> factors(into.size(), 1);
    MXQ_RETURN_IF_ERROR(Scale(shape, narrowed, at, factors));
    std::ranges::transform(factors, into.begin(),
                           [](float factor) { return NarrowToE8M0(factor).value_or(std::byte()); });
    return absl::OkStatus();
  };
  return {header, *header.CountBytes(), read};
}

// Reads the scales, and only those blocks whose scales are high enough to tell.
absl::Status CheckFiniteIn(Dtype dtype, const StoredTensor& elements, const StoredTensor& scales) {
  constexpr int64_t kBlock = kDialectFormat.block.cols;
  const float largest = LargestFinite(dtype);
  const float safe_scale = largest / FormatOf(kDialectElement).largest;
  const auto value_of = [](std::byte exponent) {
    float scale = 0;
    Widen(StoredType::kF8E8M0, &exponent, {&scale, 1});
    return scale;
  };
  std::vector<std::byte> batch;
  for (int64_t first = 0; first < scales.bytes; first += std::ssize(batch)) {
    batch.resize(std::min(4 * kBatch, scales.bytes - first));
    MXQ_RETURN_IF_ERROR(scales.Read(first, batch));
    if (value_of(std::ranges::max(batch)) < safe_scale) continue;
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      if (value_of(batch[i]) < safe_scale) continue;
      MXQ_ASSIGN_OR_RETURN(const std::vector<float> block,
                           ReadFloats(elements, elements.type, (first + i) * kBlock, kBlock));
      const auto [least, most] = std::ranges::minmax(block);
      const double value = double{std::max(-least, most)} * value_of(batch[i]);
      if (value <= largest) continue;
      return InvalidArgument(
          "a value rounds to %g, which an engine would decode to Inf in %s; --skip would copy it",
          value, NameOf(dtype));
    }
  }
  return absl::OkStatus();
}

}  // namespace mxq::checkpoint
