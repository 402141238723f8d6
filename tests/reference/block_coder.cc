#include "mxq/tests/reference/block_coder.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <utility>
#include <vector>

namespace mxq::reference {
namespace {

constexpr float kLeastScale = 0x1p-120F;

uint32_t FloatScaleOf(ScaleRule rule, float amax) {
  const float least = amax / 448;
  if (least < kLeastScale) return std::bit_cast<uint32_t>(1.0F);
  const float step = std::ldexp(1.0F, std::ilogb(least) - (rule == ScaleRule::kCeil ? 0 : 7));
  return std::bit_cast<uint32_t>(std::ceil(least / step) * step);
}

}  // namespace

float TensorScaleOf(double largest) {
  const float scale = static_cast<float>(largest) / 2688;
  return scale < kLeastScale ? 1 : scale;
}

uint32_t BlockCoder::ChooseScale(ScaleRule rule, double amax, std::span<const double> values,
                                 std::span<const double> weights) const {
  const bool is_nan = std::isinf(amax);
  const bool searches = rule == ScaleRule::kSearch;
  if (format_ == Format::kMxfp8) return is_nan ? 255 : reference::ChooseScale(rule, element_, amax);
  if (format_ == Format::kMxfp4) {
    if (is_nan) return 255;
    const int first = ChooseE2M1Scale(searches ? ScaleRule::kRceil : rule, amax);
    return searches
               ? Search(first, std::max(first - 2, 0), std::min(first + 1, 253), values, weights)
               : first;
  }
  if (format_ == Format::kNvfp4) {
    if (is_nan || !IsValid()) return 0x7F;
    const int first = EncodeElement(
        Element::kE4M3, std::max(static_cast<float>(amax) / 6 / tensor_scale_, 0x1p-6F));
    const auto [below, above] = weights.empty() ? std::pair(2, 6) : std::pair(8, 7);
    return searches ? Search(first, std::max(first - below, 0x08), std::min(first + above, 0x7E),
                             values, weights)
                    : first;
  }
  return is_nan ? 0x7FFFFFFF : FloatScaleOf(rule, static_cast<float>(amax));
}

uint8_t BlockCoder::Encode(double value, uint32_t scale) const {
  if (IsFp4(format_)) return IsNan(scale) ? 0 : EncodeE2M1(Scaled(value, scale));
  return EncodeElement(element_, IsNan(scale) ? NAN : Scaled(value, scale));
}

double BlockCoder::ElementOf(uint8_t code) const {
  return IsFp4(format_) ? DecodeE2M1(code) : DecodeElement(element_, code);
}

double BlockCoder::Decode(uint8_t code, uint32_t scale) const {
  const double product = ElementOf(code) * Factor(scale);
  if (format_ == Format::kMxfp8 || std::isnan(product)) return product;
  return static_cast<float>(std::clamp<double>(product, -FLT_MAX, FLT_MAX));
}

void BlockCoder::Measure(double value, uint32_t scale, DirectionStatistics& statistics) const {
  const double decoded = Decode(Encode(value, scale), scale);
  const double largest = IsFp4(format_) ? 6 : LargestElement(element_);
  statistics.sum_squares += value * value;
  statistics.sum_squared_error += (value - decoded) * (value - decoded);
  statistics.max_abs_error = std::max(statistics.max_abs_error, std::abs(value - decoded));
  statistics.clipped_values += std::abs(Scaled(value, scale)) > largest ? 1 : 0;
  statistics.flushed_values += value != 0 && decoded == 0 ? 1 : 0;
}

bool BlockCoder::IsValid() const {
  return tensor_scale_ >= kLeastScale && tensor_scale_ <= 0x1p119F;
}

double BlockCoder::Factor(uint32_t scale) const {
  if (format_ == Format::kMxfp8 || format_ == Format::kMxfp4)
    return scale == 255 ? NAN : std::ldexp(1, static_cast<int>(scale) - 127);
  const float factor =
      format_ == Format::kNvfp4
          ? static_cast<float>(DecodeElement(Element::kE4M3, scale)) * tensor_scale_
          : std::bit_cast<float>(scale);
  return std::isfinite(factor) ? factor : NAN;
}

float BlockCoder::Inverse(uint32_t scale) const {
  if (format_ != Format::kNvfp4) return 1 / static_cast<float>(Factor(scale));
  return 1 / tensor_scale_ / static_cast<float>(DecodeElement(Element::kE4M3, scale));
}

double BlockCoder::Scaled(double value, uint32_t scale) const {
  return format_ == Format::kMxfp8 ? value / Factor(scale)
                                   : static_cast<float>(value) * Inverse(scale);
}

uint32_t BlockCoder::Search(int first, int least, int most, std::span<const double> values,
                            std::span<const double> weights) const {
  std::vector<double> block(values.begin(), values.end());
  block.resize(format_ == Format::kNvfp4 ? 16 : 32);
  std::vector<double> counts(weights.begin(), weights.end());
  counts.resize(block.size(), weights.empty() ? 1 : 0);
  int best = first;
  float to_beat = SquaredError(first, Inverse(first), block, counts) * (1 - 0x1p-16F);
  for (int scale = least; scale <= most; ++scale) {
    const float error = SquaredError(scale, Inverse(first), block, counts);
    if (!(error < to_beat)) continue;
    best = scale;
    to_beat = error;
  }
  return best;
}

float BlockCoder::SquaredError(uint32_t scale, float unit, std::span<const double> values,
                               std::span<const double> weights) const {
  if (const size_t half = values.size() / 2; half >= 8) {
    return SquaredError(scale, unit, values.first(half), weights.first(half)) +
           SquaredError(scale, unit, values.last(half), weights.last(half));
  }
  float sum = 0;
  for (size_t i = 0; const double value : values) {
    const float decoded =
        static_cast<float>(ElementOf(Encode(value, scale))) * static_cast<float>(Factor(scale));
    const float error = (static_cast<float>(value) - decoded) * unit;
    sum += error * error * static_cast<float>(weights[i++]);
  }
  return sum;
}

}  // namespace mxq::reference
