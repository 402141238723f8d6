#include "mxq/tests/harness/inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "mxq/kernels/plan/names.h"
#include "mxq/tests/harness/plain_form.h"

namespace mxq::test {
namespace {

template <typename Enum>
Enum Any(Random& random) {
  return static_cast<Enum>(random() % EnumNames<Enum>::kNames.size());
}

// Often zero, small, or on or next to a boundary.
int64_t AwkwardSize(Random& random, int64_t max) {
  const int64_t size = random() % (max + 1);
  switch (random() % 8) {
    case 0:
      return size % 3;
    case 1:
    case 2:
      return size / 8 * 8;
    case 3:
      return size / 128 * 128;
    case 4:
      return std::max<int64_t>(0, size / 32 * 32 + size % 3 - 1);
    default:
      return size;
  }
}

// Half of the time, they cover every row.
Bytes RandomGroups(const Plan& plan, uint64_t seed) {
  Random random(seed);
  std::vector<int64_t> numbers(plan.group_count());
  for (int64_t& end : numbers) end = AwkwardSize(random, plan.rows()) % (plan.rows() + 1);
  if (random() % 2 == 0) numbers.back() = plan.rows();
  std::ranges::sort(numbers);
  const DeviceGroups& groups = plan.encoding().device_groups;
  if (!groups.are_ends) std::adjacent_difference(numbers.begin(), numbers.end(), numbers.begin());
  return GroupsInput(groups, numbers);
}

// Most suit Gaussian values. The others are anywhere in their range.
Bytes RandomTensorScales(int64_t count, uint64_t seed) {
  Random random(seed);
  std::vector<double> scales(count);
  for (double& scale : scales) {
    const int exponent = random() % 4 == 0 ? static_cast<int>(random() % 239) - 120 : -10;
    scale = std::ldexp(std::uniform_real_distribution(1.0, 2.0)(random), exponent);
  }
  return reference::EncodeValues(Dtype::kF32, scales);
}

// They are as uneven as a model's channels, and a few are not weights at all.
Bytes RandomColumnWeights(int64_t count, uint64_t seed) {
  Random random(seed);
  std::vector<double> weights(count);
  for (double& weight : weights) {
    weight = std::lognormal_distribution(0.0, 3.0)(random);
    if (random() % 200 == 0) weight = std::array<double, 4>{0, -1, INFINITY, NAN}[random() % 4];
  }
  return reference::EncodeValues(Dtype::kF32, weights);
}

// Takes out of `spec` what its format does not offer.
void FitToFormat(QuantizeSpec& spec, Random& random) {
  Encoding& encoding = spec.encoding;
  const BlockFormat& format = BlockFormatOf(encoding.format);
  while (!format.Takes(spec.rule)) spec.rule = Any<ScaleRule>(random);
  if (spec.rule == ScaleRule::kCompressedTensors) encoding.element = Element::kE4M3;
  if (format.has_tensor_scales()) spec.tensor_scales = Any<TensorScales>(random);
  if (encoding.format == Format::kMxfp8) return;
  encoding.element = Element::kE4M3;
  encoding.direction = Direction::kRowwise;
  spec.block = ScaleBlock::k1x32;
  spec.column_weights = format.is_fp4() && random() % 3 == 0;
  if (spec.column_weights) spec.rule = ScaleRule::kSearch;
  if (format.is_fp4() && !spec.column_weights) return;
  encoding.scale_layout = ScaleLayout::kCompact;
  spec.fusion = {};
}

constexpr int64_t kSampleValues = 1 << 20;

const Bytes& GaussianSample(Dtype dtype) {
  static const auto samples = [] {
    Random random(0);
    std::normal_distribution<double> normal;
    std::vector<double> values(kSampleValues);
    for (double& value : values) value = normal(random);
    return std::array{reference::EncodeValues(Dtype::kBf16, values),
                      reference::EncodeValues(Dtype::kF16, values),
                      reference::EncodeValues(Dtype::kF32, values)};
  }();
  return samples[static_cast<int>(dtype)];
}

}  // namespace

// Random slices of one sample, since drawing each value of a large tensor would take minutes.
Bytes Gaussian(Dtype dtype, int64_t count, uint64_t seed) {
  constexpr int64_t kSlice = 4099;
  const Bytes& sample = GaussianSample(dtype);
  const int size = SizeOf(dtype);
  Random random(seed);
  Bytes bytes;
  bytes.reserve(count * size);
  for (int64_t i = 0; i < count; i += kSlice) {
    const auto slice = sample.begin() + random() % (kSampleValues - kSlice) * size;
    bytes.insert(bytes.end(), slice, slice + std::min(kSlice, count - i) * size);
  }
  return bytes;
}

Bytes Wild(Dtype dtype, int64_t count, uint64_t seed) {
  Random random(seed);
  std::normal_distribution<double> normal;
  const int span = dtype == Dtype::kF16 ? 20 : 135;
  std::vector<double> values;
  while (std::ssize(values) < count) {
    const int kind = static_cast<int>(random() % 16);
    const int exponent = kind < 8 ? 0 : static_cast<int>(random() % (2 * span - 12)) - span;
    for (uint64_t length = 1 + random() % 100; length > 0; --length) {
      double value = std::ldexp(normal(random), exponent);
      if (kind == 0) value = std::copysign(0, value);
      if (kind == 1) value = std::ldexp(value, -static_cast<int>(random() % 40));
      if (kind == 2 && seed % 2 == 0) {
        value = reference::DecodeValue(dtype, random() >> (64 - 8 * SizeOf(dtype)));
      }
      values.push_back(value);
    }
  }
  values.resize(count);
  return reference::EncodeValues(dtype, values);
}

Bytes RandomBytes(int64_t count, uint64_t seed) {
  Random random(seed);
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = random();
  return bytes;
}

Parts InputsFor(const Plan& plan, uint64_t seed) {
  Parts inputs;
  for (const Part part : plan.inputs()) {
    if (part == Part::kGroups) {
      inputs[part] = RandomGroups(plan, seed++);
    } else if (part == Part::kTensorScales) {
      inputs[part] = RandomTensorScales(plan.group_count(), seed++);
    } else if (part == Part::kColumnWeights) {
      inputs[part] = RandomColumnWeights(plan.group_count() * plan.cols(), seed++);
    } else if (plan.operation() == Operation::kDequantize) {
      inputs[part] = RandomBytes(plan.bytes(part), seed++);
    } else {
      const Dtype dtype = std::get<Dtype>(plan.type(part));
      const auto draw = plan.spec().fusion == Fusion{} ? Wild : Gaussian;
      inputs[part] = draw(dtype, plan.bytes(part) / SizeOf(dtype), seed++);
    }
  }
  return inputs;
}

QuantizeSpec RandomSpec(Random& random, int max_groups, int64_t max_rows, int64_t max_cols) {
  QuantizeSpec spec = {.encoding = {.shape = {0, AwkwardSize(random, max_cols)},
                                    .element = Any<Element>(random),
                                    .direction = Any<Direction>(random),
                                    .scale_layout = Any<ScaleLayout>(random)},
                       .dtype = Any<Dtype>(random),
                       .rule = Any<ScaleRule>(random),
                       .report_errors = random() % 3 == 0};
  for (uint64_t groups = 1 + random() % max_groups; groups > 0; --groups) {
    spec.encoding.group_rows.push_back(AwkwardSize(random, max_rows));
    spec.encoding.shape[0] += spec.encoding.group_rows.back();
  }
  if (random() % 6 == 0) {
    spec.encoding.direction = Direction::kRowwise;
    spec.encoding.scale_layout = ScaleLayout::kCompact;
  }
  spec.fusion.dbias = random() % 3 == 0;
  if (random() % 3 == 0) spec.fusion.activation = Any<Activation>(random);
  spec.fusion.backward = spec.fusion.activation != Activation::kNone && random() % 2 == 0;
  if (IsGated(spec.fusion.activation)) {
    spec.fusion.row_weights = random() % 2 == 0;
    if (spec.fusion.backward) spec.encoding.shape[1] += spec.encoding.shape[1] % 2;
  }
  if (random() % 5 == 0) spec.block = ScaleBlock::k32x32;
  if (random() % 2 == 0) spec.encoding.format = Any<Format>(random);
  FitToFormat(spec, random);
  return spec;
}

QuantizeSpec RandomWholeSpec(Random& random, int max_groups, int64_t max_rows, int64_t max_cols) {
  QuantizeSpec spec = RandomSpec(random, max_groups, max_rows, max_cols);
  Encoding& encoding = spec.encoding;
  encoding.transpose_colwise = HasColwise(encoding.direction) && random() % 2 == 0;
  if (!encoding.transpose_colwise || random() % 2 == 0) {
    spec.column_weights = false;
    encoding.device_groups = {std::ssize(std::exchange(encoding.group_rows, {})), random() % 2 == 0,
                              Any<IndexType>(random)};
  }
  return spec;
}

std::string Describe(const Plan& plan) {
  const QuantizeSpec& spec = plan.spec();
  const std::span<const int64_t> groups = spec.encoding.group_rows;
  return absl::StrFormat(
      "%s %s [%s] in %d groups (%s), %s, tensor scales %s, %s, %s, %s, %s, %s blocks, activation "
      "%s%s%s%s%s%s%s%s",
      plan.operation() == Operation::kQuantize ? "quantize" : "dequantize", NameOf(spec.dtype),
      absl::StrJoin(spec.encoding.shape, ", "), plan.group_count(),
      absl::StrJoin(groups.first(std::min<size_t>(groups.size(), 12)), ", "),
      NameOf(spec.encoding.format), NameOf(spec.tensor_scales), NameOf(spec.encoding.element),
      NameOf(spec.rule), NameOf(spec.encoding.direction), NameOf(spec.encoding.scale_layout),
      NameOf(spec.block), NameOf(spec.fusion.activation), spec.fusion.backward ? " backward" : "",
      spec.fusion.dbias ? ", dbias" : "", spec.report_errors ? ", report" : "",
      spec.fusion.row_weights ? ", weights" : "", spec.column_weights ? ", column weights" : "",
      spec.encoding.transpose_colwise ? ", transposed" : "",
      plan.has_device_groups() ? ", device groups" : "");
}

}  // namespace mxq::test
