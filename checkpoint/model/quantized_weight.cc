#include "mxq/checkpoint/model/quantized_weight.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstring>

#include "mxq/base/status.h"
#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/kernels/format/element.h"

namespace mxq::checkpoint {
namespace {

// Values that are worked on at once, few enough to stay in a core's own cache.
constexpr int64_t kBatch = 1 << 14;

StoredType TypeOfScales(const QuantizedWeight& weight) {
  return weight.scales.type == StoredType::kU8 ? StoredType::kF8E8M0 : weight.scales.type;
}

int64_t CountOf(const StoredTensor& tensor) { return tensor.bytes / WidthOf(tensor.type); }

int64_t ValuesOf(const QuantizedWeight& weight) {
  return weight.elements.bytes * CHAR_BIT / BlockFormatOf(weight.format).element_bits;
}

absl::StatusOr<std::vector<float>> ReadFloats(const StoredTensor& tensor, StoredType type,
                                              int64_t first, int64_t count) {
  std::vector<std::byte> bytes(count * WidthOf(type));
  MXQ_RETURN_IF_ERROR(tensor.Read(first * WidthOf(type), bytes));
  std::vector<float> floats(count);
  Widen(type, bytes.data(), floats);
  return floats;
}

absl::StatusOr<std::vector<float>> ReadElements(const QuantizedWeight& weight, int64_t first,
                                                int64_t count) {
  if (!BlockFormatOf(weight.format).is_fp4())
    return ReadFloats(weight.elements, weight.elements.type, first, count);
  constexpr std::array<float, 16> kE2M1 = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                           -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  std::vector<uint8_t> pairs(CeilDiv(first % 2 + count, 2));
  MXQ_RETURN_IF_ERROR(weight.elements.Read(first / 2, std::as_writable_bytes(std::span(pairs))));
  std::vector<float> elements(count);
  for (int64_t at = first % 2; float& element : elements) {
    element = kE2M1[pairs[at / 2] >> at % 2 * 4 & 0xF];
    ++at;
  }
  return elements;
}

template <typename Predicate>
absl::StatusOr<bool> AllScales(const QuantizedWeight& weight, const Predicate& holds) {
  const int64_t count = CountOf(weight.scales);
  for (int64_t first = 0; first < count; first += kBatch) {
    MXQ_ASSIGN_OR_RETURN(
        const std::vector<float> batch,
        ReadFloats(weight.scales, TypeOfScales(weight), first, std::min(kBatch, count - first)));
    if (!std::ranges::all_of(batch, holds)) return false;
  }
  return true;
}

absl::StatusOr<float> TensorScaleOfRow(const QuantizedWeight& weight, int64_t row) {
  if (!weight.tensor_scales) return 1;
  const StoredTensor& tensor = *weight.tensor_scales;
  const int64_t rows_each = ValuesOf(weight) / weight.shape.back() / CountOf(tensor);
  MXQ_ASSIGN_OR_RETURN(const auto stored, ReadFloats(tensor, tensor.type, row / rows_each, 1));
  return weight.are_inverted ? 1 / stored.front() : stored.front();
}

// Multiplies `values`, which stand from `first` on in the weight's matrices, by their scales.
absl::Status Scale(const QuantizedWeight& weight, int64_t first, std::span<float> values) {
  const int64_t rows = weight.shape[weight.shape.size() - 2];
  const int64_t cols = weight.shape.back();
  const auto [block_rows, block_cols] = weight.block;
  while (!values.empty()) {
    const int64_t row = first / cols;
    const int64_t begin = first % cols;
    const int64_t end = std::min(cols, begin + std::ssize(values));
    const int64_t line = row / rows * CeilDiv(rows, block_rows) + row % rows / block_rows;
    MXQ_ASSIGN_OR_RETURN(const float tensor_scale, TensorScaleOfRow(weight, row));
    MXQ_ASSIGN_OR_RETURN(const std::vector<float> scales,
                         ReadFloats(weight.scales, TypeOfScales(weight),
                                    line * CeilDiv(cols, block_cols) + begin / block_cols,
                                    CeilDiv(end, block_cols) - begin / block_cols));
    int64_t col = begin;
    for (const float scale : scales) {
      const int64_t count = std::min(end, RoundUp(col + 1, block_cols)) - col;
      for (float& value : values.subspan(col - begin, count)) value *= scale * tensor_scale;
      col += count;
    }
    first += end - begin;
    values = values.subspan(end - begin);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> ReadValues(const QuantizedWeight& weight, int64_t first,
                                              int64_t count) {
  MXQ_ASSIGN_OR_RETURN(std::vector<float> values, ReadElements(weight, first, count));
  MXQ_RETURN_IF_ERROR(Scale(weight, first, values));
  return values;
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

// Not CeilDiv, which an empty tensor's sizes could overflow. An empty row is still a row.
int64_t BlocksAlong(int64_t size, int64_t step) {
  return step == kWholeRow ? 1 : size / step + (size % step > 0);
}

// For a weight of at least two dimensions.
std::vector<int64_t> CountBlocks(std::vector<int64_t> shape, BlockShape block) {
  shape.back() = BlocksAlong(shape.back(), block.cols);
  shape[shape.size() - 2] = BlocksAlong(shape[shape.size() - 2], block.rows);
  return shape;
}

// The scales of smaller blocks are themselves a matrix under the weight's scales, whose elements
// are all one.
View RepeatedScales(QuantizedWeight weight, const BlockFormat& format) {
  weight.shape = CountBlocks(weight.shape, format.block);
  weight.block = {weight.block.rows / format.block.rows, weight.block.cols / format.block.cols};
  const TensorHeader header = {weight.scales.name,
                               format.has_float_scales() ? StoredType::kF32 : StoredType::kU8,
                               weight.shape};
  const auto read = [weight, width = WidthOf(header.type)](int64_t at, std::span<std::byte> into) {
    std::vector<float> factors(into.size() / width, 1);
    MXQ_RETURN_IF_ERROR(Scale(weight, at / width, factors));
    if (width > 1) return Store(factors, Dtype::kF32, into.data());
    std::ranges::transform(factors, into.begin(),
                           [](float factor) { return NarrowToE8M0(factor).value_or(std::byte()); });
    return absl::OkStatus();
  };
  return {header, *header.CountBytes(), read, /*computed=*/true};
}

}  // namespace

// In any of Scheme::Shapes, or as one number for a whole matrix.
bool QuantizedWeight::HasScaleForEachBlock() const {
  if (shape.size() < 2) return false;
  const std::vector<int64_t> usual = CountBlocks(shape, block);
  if (block.rows == kWholeRow) return shape.size() == 2 && CountOf(scales) == 1;
  std::vector<int64_t> other = usual;
  if (block.cols == kWholeRow) {
    other.pop_back();
  } else {
    other.insert(other.end() - 1, 1);
    other.push_back(1);
  }
  return scales.shape == usual || scales.shape == other;
}

absl::Status QuantizedWeight::Check() const {
  if (!CanWiden(TypeOfScales(*this)) || !HasScaleForEachBlock() ||
      (scales.type == StoredType::kF8E4M3) != (format == Format::kNvfp4)) {
    return InvalidArgument("it is %s, so %s, which is %s, is not one scale for %s",
                           elements.TypeAndShape(), Quoted(scales.name), scales.TypeAndShape(),
                           block.cols == kWholeRow
                               ? "each row or for all"
                               : absl::StrFormat("each block of %d by %d", block.rows, block.cols));
  }
  if (!tensor_scales) return absl::OkStatus();
  const int64_t count = CountOf(*tensor_scales);
  const int64_t rows = shape.back() > 0 ? ValuesOf(*this) / shape.back() : 0;
  if (AsDtype(tensor_scales->type) && count > 0 && rows % count == 0) return absl::OkStatus();
  return InvalidArgument("%s is %s; expected one float for each matrix",
                         Quoted(tensor_scales->name), tensor_scales->TypeAndShape());
}

View QuantizedWeight::Decoded(Dtype dtype) const {
  const int64_t width = SizeOf(dtype);
  const auto read = [=, weight = *this](int64_t at, std::span<std::byte> into) {
    const int64_t count = std::ssize(into) / width;
    for (int64_t done = 0; done < count; done += kBatch) {
      MXQ_ASSIGN_OR_RETURN(const std::vector<float> values,
                           ReadValues(weight, at / width + done, std::min(kBatch, count - done)));
      MXQ_RETURN_IF_ERROR(Store(values, dtype, &into[done * width]));
    }
    return absl::OkStatus();
  };
  return {{elements.name, StoredTypeOf(dtype), shape},
          ValuesOf(*this) * width,
          read,
          /*computed=*/true};
}

absl::StatusOr<bool> QuantizedWeight::Fits(const BlockFormat& wanted) const {
  if (wanted.element_bits != BlockFormatOf(format).element_bits || elements.bytes == 0 ||
      block.rows % wanted.block.rows != 0 || block.cols % wanted.block.cols != 0 ||
      (wanted.has_tensor_scales() && !BlockFormatOf(format).has_tensor_scales())) {
    return false;
  }
  if (wanted.scale == ScaleType::kE8M0)
    return AllScales(*this, [](float scale) { return NarrowToE8M0(scale).has_value(); });
  return AllScales(*this, [](float scale) { return std::isfinite(scale) && scale >= 0; });
}

View QuantizedWeight::FiniteElements() const {
  if (BlockFormatOf(format).is_fp4()) return ViewOf(elements);
  const auto read = [elements = elements](int64_t at, std::span<std::byte> into) {
    MXQ_RETURN_IF_ERROR(elements.Read(at, into));
    for (const int nan : {0x7F, 0xFF}) {
      if (std::memchr(into.data(), nan, into.size())) return InvalidArgument("it holds NaN");
    }
    return absl::OkStatus();
  };
  return {elements, elements.bytes, read};
}

View QuantizedWeight::ScalesIn(const BlockFormat& wanted) const {
  return wanted.has_tensor_scales() ? ViewOf(scales) : RepeatedScales(*this, wanted);
}

absl::StatusOr<std::vector<float>> QuantizedWeight::ReadTensorScales(bool inverted) const {
  if (!tensor_scales) return std::vector{1.0F};
  MXQ_ASSIGN_OR_RETURN(std::vector<float> all,
                       ReadFloats(*tensor_scales, tensor_scales->type, 0, CountOf(*tensor_scales)));
  for (float& scale : all) scale = are_inverted != inverted ? 1 / scale : scale;
  return all;
}

absl::StatusOr<std::optional<float>> QuantizedWeight::ReadInputScale() const {
  if (!input_scales || !AsDtype(input_scales->type) || input_scales->bytes == 0)
    return std::nullopt;
  MXQ_ASSIGN_OR_RETURN(const std::vector<float> all,
                       ReadFloats(*input_scales, input_scales->type, 0, CountOf(*input_scales)));
  return are_inverted && tensor_scales ? 1 / std::ranges::min(all) : std::ranges::max(all);
}

// Few weights have a scale that is high enough for their elements to need reading.
absl::Status QuantizedWeight::CheckFiniteIn(Dtype dtype) const {
  const float largest = LargestFinite(dtype);
  const ElementFormat element = BlockFormatOf(format).is_fp4() ? E2M1() : FormatOf(Element::kE4M3);
  MXQ_ASSIGN_OR_RETURN(const std::vector<float> of_tensor, ReadTensorScales());
  const double safe_scale = double{largest} / element.largest / std::ranges::max(of_tensor);
  MXQ_ASSIGN_OR_RETURN(const bool is_safe,
                       AllScales(*this, [=](float scale) { return scale < safe_scale; }));
  for (int64_t first = 0; !is_safe && first < ValuesOf(*this); first += kBatch) {
    MXQ_ASSIGN_OR_RETURN(const std::vector<float> values,
                         ReadValues(*this, first, std::min(kBatch, ValuesOf(*this) - first)));
    if (std::ranges::all_of(values, [=](float value) { return std::abs(value) <= largest; }))
      continue;
    return InvalidArgument(
        "a value rounds to more than %g, which an engine would decode to Inf in %s; --skip would "
        "copy it",
        largest, NameOf(dtype));
  }
  return absl::OkStatus();
}

std::vector<const StoredTensor*> QuantizedWeight::tensors() const {
  std::vector all = {&elements, &scales};
  if (tensor_scales) all.push_back(&*tensor_scales);
  return all;
}

}  // namespace mxq::checkpoint
