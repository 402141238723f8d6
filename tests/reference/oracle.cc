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

uint8_t QuantizeBlock(const QuantizeSpec& spec, const std::vector<double>& values, double amax,
                      const Block& block, Bytes& data, DirectionStatistics& statistics) {
  const Element element = spec.encoding.element;
  if (std::isinf(amax)) {
    for (int64_t i = 0; i < block.count; ++i) data[block[i]] = EncodeElement(element, NAN);
    ++statistics.nonfinite_blocks;
    return 255;
  }
  const uint8_t scale = ChooseScale(spec.rule, element, amax);
  const double factor = std::ldexp(1, scale - 127);
  for (int64_t i = 0; i < block.count; ++i) {
    const double value = values[block[i]];
    data[block[i]] = EncodeElement(element, value / factor);
    if (!spec.report_errors) continue;
    const double decoded = DecodeElement(element, data[block[i]]) * factor;
    statistics.sum_squares += value * value;
    statistics.sum_squared_error += (value - decoded) * (value - decoded);
    statistics.max_abs_error = std::max(statistics.max_abs_error, std::abs(value - decoded));
    statistics.clipped_values += std::abs(value / factor) > LargestElement(element) ? 1 : 0;
    statistics.flushed_values += value != 0 && decoded == 0 ? 1 : 0;
  }
  return scale;
}

}  // namespace

std::vector<int64_t> GroupRows(const Encoding& encoding) {
  if (!encoding.group_rows.empty()) return encoding.group_rows;
  return {Product(encoding.shape.begin(), encoding.shape.end() - 1)};
}

std::vector<Block> BlocksOf(const Encoding& encoding, Direction direction) {
  const int64_t cols = encoding.shape.back();
  const bool rowwise = direction == Direction::kRowwise;
  const int64_t line_stride = rowwise ? cols : 1;
  const int64_t stride = rowwise ? 1 : cols;
  std::vector<Block> blocks;
  int64_t first = 0;
  for (const int64_t rows : GroupRows(encoding)) {
    const int64_t lines = rowwise ? rows : cols;
    const int64_t length = rowwise ? cols : rows;
    RunLoops(LoopsOf(encoding.scale_layout, direction, lines, (length + 31) / 32), 0, 0,
             [&](int64_t line, int64_t block) {
               const int64_t count =
                   line < lines ? std::clamp<int64_t>(length - 32 * block, 0, 32) : 0;
               blocks.push_back({first + line * line_stride + 32 * block * stride, count, stride});
             });
    first += rows * cols;
  }
  return blocks;
}

Quantized Quantize(const QuantizeSpec& spec, const Parts& inputs) {
  Quantized result;
  std::vector<double> values =
      IsGated(spec.fusion.activation) ? Gate(spec, inputs, result) : Fuse(spec, inputs);
  if (spec.fusion.dbias) SumColumns(spec.encoding, values, result);
  if (spec.fusion.activation != Activation::kNone) {
    values = DecodeValues(spec.dtype, EncodeValues(spec.dtype, values));
  }
  const std::vector<double> sizes =
      spec.block == ScaleBlock::k32x32 ? SpreadOverSquares(spec.encoding, values) : values;
  for (const Direction direction : DirectionsOf(spec.encoding.direction)) {
    Bytes& data = result.parts[DataOf(direction)];
    data.resize(values.size());
    DirectionStatistics& statistics =
        direction == Direction::kRowwise ? result.statistics.rowwise : result.statistics.colwise;
    for (const Block& block : BlocksOf(spec.encoding, direction)) {
      result.parts[ScalesOf(direction)].push_back(
          QuantizeBlock(spec, values, LargestIn(sizes, block), block, data, statistics));
    }
  }
  return result;
}

Bytes Dequantize(const DequantizeSpec& spec, const Parts& inputs) {
  const Bytes& data = inputs[DataOf(spec.encoding.direction)];
  const double largest = LargestValue(spec.dtype);
  std::vector<double> values(data.size());
  auto scale = inputs[ScalesOf(spec.encoding.direction)].begin();
  for (const Block& block : BlocksOf(spec.encoding, spec.encoding.direction)) {
    const double factor = *scale == 255 ? NAN : std::ldexp(1, *scale - 127);
    ++scale;
    for (int64_t i = 0; i < block.count; ++i) {
      const double value = DecodeElement(spec.encoding.element, data[block[i]]) * factor;
      values[block[i]] = std::isfinite(value) ? std::clamp(value, -largest, largest) : value;
    }
  }
  return EncodeValues(spec.dtype, values);
}

}  // namespace mxq::reference
