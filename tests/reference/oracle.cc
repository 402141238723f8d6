#include "mxq/tests/reference/oracle.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace mxq::reference {
namespace {

int64_t Product(auto begin, auto end) {
  return std::accumulate(begin, end, int64_t{1}, std::multiplies<>());
}

// A layout is nested loops, outermost first, each of which steps through lines or through blocks.
struct Loop {
  int64_t count;
  int64_t line_step;
  int64_t block_step;
};

std::vector<Loop> LoopsOf(ScaleLayout layout, Direction direction, int64_t lines, int64_t blocks) {
  const auto over_lines = [](int64_t count, int64_t step) { return Loop{count, step, 0}; };
  const auto over_blocks = [](int64_t count, int64_t step) { return Loop{count, 0, step}; };
  if (layout == ScaleLayout::kSwizzled) {
    return {over_lines((lines + 127) / 128, 128), over_blocks((blocks + 3) / 4, 4),
            over_lines(32, 1), over_lines(4, 32), over_blocks(4, 1)};
  }
  if (layout == ScaleLayout::kGfx950) {
    return {over_lines((lines + 255) / 256 * 8, 32),
            over_blocks((blocks + 7) / 8, 8),
            over_blocks(4, 1),
            over_lines(16, 1),
            over_blocks(2, 4),
            over_lines(2, 16)};
  }
  if (direction == Direction::kRowwise) return {over_lines(lines, 1), over_blocks(blocks, 1)};
  return {over_blocks(blocks, 1), over_lines(lines, 1)};
}

template <typename Visit>
void RunLoops(std::span<const Loop> loops, int64_t line, int64_t block, const Visit& visit) {
  if (loops.empty()) return visit(line, block);
  const Loop& loop = loops.front();
  for (int64_t i = 0; i < loop.count; ++i) {
    RunLoops(loops.subspan(1), line + i * loop.line_step, block + i * loop.block_step, visit);
  }
}

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct ValueAndSlope {
  double value;
  double slope;
};

ValueAndSlope Activate(Activation activation, double x) {
  if (activation == Activation::kGelu) {
    const double t = std::tanh(0.79788456 * (x + 0.044715 * x * x * x));
    return {0.5 * x * (1 + t),
            0.5 * (1 + t) + 0.5 * x * (1 - t * t) * 0.79788456 * (1 + 3 * 0.044715 * x * x)};
  }
  if (activation == Activation::kQgelu || activation == Activation::kSilu) {
    const double z = activation == Activation::kQgelu ? 1.702 * x : x;
    return {x * Logistic(z), Logistic(z) + z * Logistic(z) * Logistic(-z)};
  }
  if (x <= 0) return {0, 0};
  return activation == Activation::kRelu ? ValueAndSlope{x, 1} : ValueAndSlope{x * x, 2 * x};
}

std::vector<double> Fuse(const QuantizeSpec& spec, const Parts& inputs) {
  std::vector<double> values = DecodeValues(spec.dtype, inputs[Part::kValues]);
  if (spec.fusion.activation == Activation::kNone) return values;
  const std::vector<double> arguments =
      spec.fusion.backward ? DecodeValues(spec.dtype, inputs[Part::kActivationInput]) : values;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto [value, slope] = Activate(spec.fusion.activation, arguments[i]);
    const double result = spec.fusion.backward ? values[i] * slope : value;
    values[i] = std::isfinite(values[i]) && std::isfinite(arguments[i]) ? result : NAN;
  }
  return values;
}

std::vector<double> Gate(const QuantizeSpec& spec, const Parts& inputs, Quantized& result) {
  const auto [activation, backward, dbias, has_weights] = spec.fusion;
  const bool is_oss = activation == Activation::kSwigluOss;
  const std::vector<double> x = DecodeValues(spec.dtype, inputs[Part::kValues]);
  const std::vector<double> pairs =
      backward ? DecodeValues(spec.dtype, inputs[Part::kActivationInput]) : x;
  const std::vector<double> weights = DecodeValues(Dtype::kF32, inputs[Part::kRowWeights]);
  const int64_t half = spec.encoding.shape.back() / (backward ? 2 : 1);
  const int64_t rows = Product(spec.encoding.shape.begin(), spec.encoding.shape.end() - 1);
  std::vector<double> values(rows * spec.encoding.shape.back());
  if (backward && has_weights) result.weights_gradient.resize(rows);

  for (int64_t i = 0; i < rows * half; ++i) {
    const int64_t row = i / half;
    const int64_t gate_at = is_oss ? 2 * i : i + row * half;
    const int64_t up_at = gate_at + (is_oss ? 1 : half);
    const double gate = std::isfinite(pairs[gate_at]) ? pairs[gate_at] : NAN;
    const double up = std::isfinite(pairs[up_at]) ? pairs[up_at] : NAN;
    ValueAndSlope g =
        Activate(activation == Activation::kGeglu ? Activation::kGelu : Activation::kSilu, gate);
    ValueAndSlope u = {up, 1};
    if (is_oss) {
      g = gate > 7 ? ValueAndSlope{Activate(Activation::kQgelu, 7).value, 0}
                   : Activate(Activation::kQgelu, gate);
      u = std::abs(up) > 7 ? ValueAndSlope{std::copysign(7, up) + 1, 0}
                           : ValueAndSlope{up + 1, up * 0 + 1};
    }
    const double weight = has_weights ? weights[row] : 1;
    if (!backward) {
      values[i] = g.value * u.value * weight;
      continue;
    }
    values[gate_at] = x[i] * weight * g.slope * u.value;
    values[up_at] = x[i] * weight * g.value * u.slope;
    if (has_weights) result.weights_gradient[row].Add(x[i] * g.value * u.value);
  }
  return values;
}

void SumColumns(const Encoding& encoding, const std::vector<double>& values, Quantized& result) {
  const int64_t cols = encoding.shape.back();
  auto value = values.begin();
  for (const int64_t rows : GroupRows(encoding)) {
    const size_t first = result.dbias.size();
    result.dbias.resize(first + cols);
    for (int64_t i = 0; i < rows * cols; ++i) result.dbias[first + i % cols].Add(*value++);
  }
}

// A NaN counts as an Inf.
double LargestIn(const std::vector<double>& values, const Block& block) {
  double amax = 0;
  for (int64_t i = 0; i < block.count; ++i) {
    amax = std::isnan(values[block[i]]) ? INFINITY : std::max(amax, std::abs(values[block[i]]));
  }
  return amax;
}

// Each value, replaced by the largest magnitude in its square.
std::vector<double> SpreadOverSquares(const Encoding& encoding, std::vector<double> values) {
  for (const Direction direction : DirectionsOf(Direction::kBoth)) {
    for (const Block& block : BlocksOf(encoding, direction)) {
      const double amax = LargestIn(values, block);
      for (int64_t i = 0; i < block.count; ++i) values[block[i]] = amax;
    }
  }
  return values;
}

// Of each group, among its finite values.
std::vector<double> MaximaOf(const Encoding& encoding, const std::vector<double>& values) {
  std::vector<double> maxima;
  auto value = values.begin();
  for (const int64_t rows : GroupRows(encoding)) {
    double& largest = maxima.emplace_back();
    for (const auto end = value + rows * encoding.shape.back(); value != end; ++value) {
      if (std::isfinite(*value)) largest = std::max(largest, std::abs(*value));
    }
  }
  return maxima;
}

// One for each group.
std::vector<BlockCoder> CodersOf(const Encoding& encoding, const Bytes& tensor_scales) {
  std::vector<double> scales = DecodeValues(Dtype::kF32, tensor_scales);
  scales.resize(GroupRows(encoding).size(), 1);
  std::vector<BlockCoder> coders;
  coders.reserve(scales.size());
  for (const double scale : scales) coders.emplace_back(encoding, scale);
  return coders;
}

uint32_t QuantizeBlock(const QuantizeSpec& spec, const BlockCoder& coder,
                       const std::vector<double>& values, std::span<const double> weights,
                       double amax, const Block& block, Bytes& codes,
                       DirectionStatistics& statistics) {
  if (block.count == 0 && spec.encoding.format != Format::kFp8Channel) return 0;
  std::vector<double> own(block.count);
  for (int64_t i = 0; i < block.count; ++i) own[i] = values[block[i]];
  if (const int64_t cols = spec.encoding.shape.back(); !weights.empty())
    weights = weights.subspan(block.group * cols + block.first % cols, block.count);
  const uint32_t scale = coder.ChooseScale(spec.rule, amax, own, weights);
  statistics.nonfinite_blocks += coder.IsNan(scale) ? 1 : 0;
  for (int64_t i = 0; i < block.count; ++i) {
    codes[block[i]] = coder.Encode(own[i], scale);
    if (spec.report_errors && !coder.IsNan(scale)) coder.Measure(own[i], scale, statistics);
  }
  return scale;
}

Bytes Packed(const Encoding& encoding, const Bytes& codes) {
  if (!IsFp4(encoding.format)) return codes;
  Bytes data;
  for (size_t i = 0; i < codes.size(); ++i) {
    if (i % encoding.shape.back() % 2 == 0) {
      data.push_back(codes[i]);
    } else {
      data.back() |= codes[i] << 4;
    }
  }
  return data;
}

// The lines of a block, and its length along them.
std::pair<int64_t, int64_t> BlockSidesOf(const Encoding& encoding) {
  if (encoding.format == Format::kFp8Block) return {128, 128};
  if (encoding.format == Format::kFp8Channel) return {1, encoding.shape.back()};
  return {1, encoding.format == Format::kNvfp4 ? 16 : 32};
}

}  // namespace

std::vector<int64_t> GroupRows(const Encoding& encoding) {
  if (!encoding.group_rows.empty()) return encoding.group_rows;
  return {Product(encoding.shape.begin(), encoding.shape.end() - 1)};
}

std::vector<Block> BlocksOf(const Encoding& encoding, Direction direction) {
  const int64_t cols = encoding.shape.back();
  const bool rowwise = direction == Direction::kRowwise;
  const auto [across, along] = BlockSidesOf(encoding);
  std::vector<Block> blocks;
  int64_t first = 0;
  for (size_t group = 0; const int64_t rows : GroupRows(encoding)) {
    const int64_t lines = rowwise ? rows : cols;
    const int64_t length = rowwise ? cols : rows;
    const int64_t in_line =
        encoding.format == Format::kFp8Channel ? 1 : (length + along - 1) / along;
    RunLoops(LoopsOf(encoding.scale_layout, direction, (lines + across - 1) / across, in_line), 0,
             0, [&](int64_t line, int64_t block) {
               const int64_t thick = std::clamp<int64_t>(lines - across * line, 0, across);
               const int64_t count = std::clamp<int64_t>(length - along * block, 0, along);
               const int64_t start =
                   rowwise ? across * line * cols + along * block : along * block * cols + line;
               blocks.push_back({first + start, thick * count, rowwise ? count : 1, cols, group});
             });
    first += rows * cols;
    ++group;
  }
  return blocks;
}

Bytes Unpacked(const Encoding& encoding, const Bytes& data) {
  if (!IsFp4(encoding.format)) return data;
  Bytes codes;
  for (const uint8_t pair : data) {
    codes.push_back(pair % 16);
    if (codes.size() % encoding.shape.back() != 0) codes.push_back(pair / 16);
  }
  return codes;
}

Quantized Quantize(const QuantizeSpec& spec, const Parts& inputs) {
  const Encoding& encoding = spec.encoding;
  Quantized result;
  std::vector<double> values =
      IsGated(spec.fusion.activation) ? Gate(spec, inputs, result) : Fuse(spec, inputs);
  if (spec.fusion.dbias) SumColumns(encoding, values, result);
  if (spec.fusion.activation != Activation::kNone) {
    values = DecodeValues(spec.dtype, EncodeValues(spec.dtype, values));
  }
  if (spec.tensor_scales == TensorScales::kMaxima) {
    result = {};
    result.parts[Part::kMaxima] = EncodeValues(Dtype::kF32, MaximaOf(encoding, values));
    return result;
  }
  const bool finds =
      encoding.format == Format::kNvfp4 && spec.tensor_scales == TensorScales::kFound;
  if (finds) {
    std::vector<double> scales = MaximaOf(encoding, values);
    std::ranges::transform(scales, scales.begin(), TensorScaleOf);
    result.parts[Part::kTensorScales] = EncodeValues(Dtype::kF32, scales);
  }
  const std::vector<BlockCoder> coders =
      CodersOf(encoding, (finds ? result.parts : inputs)[Part::kTensorScales]);
  const std::vector<double> weights = DecodeValues(Dtype::kF32, inputs[Part::kColumnWeights]);
  const std::vector<double> sizes =
      spec.block == ScaleBlock::k32x32 ? SpreadOverSquares(encoding, values) : values;
  for (const Direction direction : DirectionsOf(encoding.direction)) {
    Bytes codes(values.size());
    DirectionStatistics& statistics =
        direction == Direction::kRowwise ? result.statistics.rowwise : result.statistics.colwise;
    for (const Block& block : BlocksOf(encoding, direction)) {
      const uint32_t scale = QuantizeBlock(spec, coders[block.group], values, weights,
                                           LargestIn(sizes, block), block, codes, statistics);
      for (int i = 0; i < ScaleBytesOf(encoding.format); ++i)
        result.parts[ScalesOf(direction)].push_back(scale >> 8 * i);
    }
    result.parts[DataOf(direction)] = Packed(encoding, codes);
  }
  return result;
}

Bytes Dequantize(const DequantizeSpec& spec, const Parts& inputs) {
  const Encoding& encoding = spec.encoding;
  const Bytes codes = Unpacked(encoding, inputs[DataOf(encoding.direction)]);
  const std::vector<BlockCoder> coders = CodersOf(encoding, inputs[Part::kTensorScales]);
  const double largest = LargestValue(spec.dtype);
  std::vector<double> values(codes.size());
  auto stored = inputs[ScalesOf(encoding.direction)].begin();
  for (const Block& block : BlocksOf(encoding, encoding.direction)) {
    uint32_t scale = 0;
    for (int i = 0; i < ScaleBytesOf(encoding.format); ++i) scale |= uint32_t{*stored++} << 8 * i;
    for (int64_t i = 0; i < block.count; ++i) {
      const double value = coders[block.group].Decode(codes[block[i]], scale);
      values[block[i]] = std::isfinite(value) ? std::clamp(value, -largest, largest) : value;
    }
  }
  return EncodeValues(spec.dtype, values);
}

}  // namespace mxq::reference
