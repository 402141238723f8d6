#include "mxq/checkpoint/compress/exactness.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "mxq/checkpoint/safetensors/floats.h"
#include "mxq/kernels/format/element.h"
#include "re2/re2.h"

namespace mxq::checkpoint {
namespace {

// Smaller tensors are norms, biases and counters: they matter much and weigh little.
constexpr int64_t kLeastLossyValues = 65536;

// Optimizers divide by these. MXFP8 flushes what is 2^18 below its block's largest value, which a
// gradient 500 times smaller than its neighbour's is once it has been squared.
bool IsSecondMoment(const std::string& name) {
  static const RE2 kNames(
      R"((?i)exp_avg_sq|second_moment|square_avg|acc_delta|exp_inf|running_var|variance|)"
      R"((^|[./:])(nu|sum|v_?hat|v_row|v_col|adam_v|velocity|state2|moment2)($|[./:_])|)"
      // A bare "v" could be attention's.
      R"((^|[./:])v$|(^|[./:])(opt|adam|state)\w*[./:](.*[./:])?v[./:]|^v[./:])");
  return RE2::PartialMatch(name, kNames);
}

// Rounding the scale or the offset of a weight that is already quantized moves its whole block.
bool IsScale(const std::string& name) {
  static const RE2 kNames(
      R"((?i)(^|[./:_])(scales?(_inv|_2)?|zeros?|zero_points?|absmax|biases)$)");
  return RE2::PartialMatch(name, kNames);
}

// An angle's error counts in radians however large it is, and one that has wrapped looks random.
bool IsAngle(const std::string& name) {
  static const RE2 kNames(R"((?i)(^|[./:_])(angles?|freqs?|phases?|thetas?)(_cached?)?$)");
  return RE2::PartialMatch(name, kNames);
}

// How far apart neighbours are along each axis that has any, in values.
std::vector<int64_t> StridesOf(const TensorHeader& tensor) {
  std::vector<int64_t> strides;
  int64_t stride = 1;
  for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); stride *= *size++) {
    if (*size > 1) strides.push_back(stride);
  }
  // A table may have been flattened. Its rows' usual widths all divide one of these.
  if (strides.size() == 1) strides.insert(strides.end(), {256, 480});
  return strides;
}

}  // namespace

std::optional<std::string> ReasonToKeep(const TensorHeader& tensor) {
  if (auto reason = ReasonNeverToRound(tensor)) return reason;
  if (IsSecondMoment(tensor.name)) return "named like a second moment";
  if (IsAngle(tensor.name)) return "named like an angle";
  return std::nullopt;
}

std::optional<std::string> ReasonNeverToRound(const TensorHeader& tensor) {
  const std::optional<Dtype> dtype = AsDtype(tensor.type);
  if (!dtype) return "not bf16, f16 or f32";
  if (*tensor.CountBytes() / SizeOf(*dtype) < kLeastLossyValues) return "fewer than 65,536 values";
  if (IsScale(tensor.name)) return "named like a scale";
  return std::nullopt;
}

ValueSurvey::ValueSurvey(const TensorHeader& tensor, std::span<const std::byte> chunk) {
  const int64_t width = WidthOf(tensor.type);
  const int64_t count = std::ssize(chunk) / width;
  std::array<float, 2048> room;
  for (int64_t first = 0; first < count; first += room.size()) {
    const auto batch = std::span(room).first(std::min<int64_t>(room.size(), count - first));
    Widen(tensor.type, &chunk[first * width], batch);
    Count(batch);
  }

  const auto value_at = [&](int64_t index) {
    float value = 0;
    Widen(tensor.type, &chunk[index * width], {&value, 1});
    return value;
  };
  constexpr int64_t kSampleStep = 251;  // A prime, so that it comes by every column.
  for (const int64_t stride : StridesOf(tensor)) {
    Neighbours& along = neighbours_.emplace_back();
    for (int64_t i = 0; i + stride < count; i += kSampleStep) {
      const float value = value_at(i);
      const float gap = std::abs(value_at(i + stride) - value);
      along.different += gap > 0 ? 1 : 0;
      along.close += gap > 0 && gap <= std::abs(value) / 16 ? 1 : 0;
    }
  }
}

void ValueSurvey::Count(std::span<const float> values) {
  nonzero_ += std::ranges::count_if(values, [](float value) { return value != 0; });
  has_negative_ = has_negative_ || std::ranges::any_of(values, [](float x) { return x < 0; });
  has_fraction_ =
      has_fraction_ || std::ranges::any_of(values, [](float x) { return x != std::trunc(x); });
  for (const float value : values) {
    has_exponent_[static_cast<uint8_t>(std::bit_cast<uint32_t>(value) >> kF32MantissaBits)] = true;
  }
}

ValueSurvey& ValueSurvey::operator+=(const ValueSurvey& other) {
  nonzero_ += other.nonzero_;
  has_negative_ |= other.has_negative_;
  has_fraction_ |= other.has_fraction_;
  std::ranges::transform(has_exponent_, other.has_exponent_, has_exponent_.begin(),
                         std::logical_or());
  neighbours_.resize(other.neighbours_.size());
  for (size_t axis = 0; axis < neighbours_.size(); ++axis) {
    neighbours_[axis].different += other.neighbours_[axis].different;
    neighbours_[axis].close += other.neighbours_[axis].close;
  }
  return *this;
}

// The magnitudes of weights run on downwards, through a dozen exponents or more. A mask takes one
// or two, far above those of the values that share its blocks.
bool ValueSurvey::HasToweringValues() const {
  constexpr int kMostTowering = 8;
  constexpr int kLeastGap = 8;
  int above = 0;
  int last = 0;
  for (int exponent = has_exponent_.size() - 1; exponent > 0 && above <= kMostTowering;
       --exponent) {
    if (!has_exponent_[exponent]) continue;
    if (last - exponent >= kLeastGap) return true;
    last = exponent;
    ++above;
  }
  return false;
}

// Rounding moves a value by up to a sixteenth. In a table of positions, times or angles, that is
// more than the step to the next, which is what the table is for.
bool ValueSurvey::HasFineSteps() const {
  return std::ranges::any_of(neighbours_,
                             [](const Neighbours& n) { return 2 * n.close > n.different; });
}

std::optional<std::string> ValueSurvey::ReasonToKeep(const Statistics& statistics) const {
  const auto flushed = static_cast<int64_t>(statistics.rowwise.flushed_values);
  if (statistics.nonfinite_blocks() > 0) return "holds NaN or Inf";
  if (HasToweringValues()) return "a few values dwarf the rest, as in a mask";
  if (!has_fraction_) return "whole numbers";
  if (HasFineSteps()) return "neighbours differ by less than rounding would move them";
  if (!has_negative_ && flushed > 0) return "never negative, and a nonzero would become zero";
  if (flushed * 32 > nonzero_) return "more than 1 nonzero in 32 would become zero";
  return std::nullopt;
}

}  // namespace mxq::checkpoint
