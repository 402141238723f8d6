// Every value and every code, through the plain kernels and through the tiled ones.

#include <cmath>
#include <utility>
#include <vector>

#include "mxq/tests/harness/backend_test.h"
#include "mxq/tests/harness/every.h"

namespace mxq::test {
namespace {

// [count, 32] becomes [32, count], so that each rowwise block is a colwise one.
Bytes Transposed(const Bytes& blocks, int item_size) {
  const size_t count = blocks.size() / item_size / 32;
  Bytes columns(blocks.size());
  for (size_t i = 0; i < count * 32; ++i) {
    std::copy_n(&blocks[i * item_size], item_size, &columns[(i % 32 * count + i / 32) * item_size]);
  }
  return columns;
}

void Append(uint32_t bits, Dtype dtype, Bytes& bytes) {
  for (int i = 0; i < SizeOf(dtype); ++i) bytes.push_back(bits >> 8 * i);
}

class Exhaustive : public BackendTest {
 protected:
  void ExpectBlocksConform(QuantizeSpec spec, const Bytes& blocks) const {
    const int64_t count = std::ssize(blocks) / SizeOf(spec.dtype) / 32;
    Parts inputs;
    inputs[Part::kValues] = blocks;
    spec.encoding.shape = {count, 32};
    ExpectConforms(MakePlan(spec), inputs);

    inputs[Part::kValues] = Transposed(blocks, SizeOf(spec.dtype));
    spec.encoding.shape = {32, count};
    spec.encoding.direction = Direction::kColwise;
    ExpectConforms(MakePlan(spec), inputs);
  }

  // Each of `maxima` alone in a block, under every rule.
  void ExpectScalesConform(Dtype dtype, const std::vector<uint32_t>& maxima) const {
    Bytes blocks;
    for (size_t i = 0; i < maxima.size() * 32; ++i) {
      Append(i % 32 == i / 32 % 32 ? maxima[i / 32] : 0, dtype, blocks);
    }
    for (const Element element : Every<Element>()) {
      for (const ScaleRule rule : Every<ScaleRule>()) {
        if (!BlockFormatOf(Format::kMxfp8).Takes(rule)) continue;
        if (rule == ScaleRule::kCompressedTensors && element != Element::kE4M3) continue;
        ExpectBlocksConform({{.element = element}, dtype, rule}, blocks);
      }
    }
  }

  // Each of `values` beside each power of two that is at least half of it, which under the floor
  // rule is every scale that it can have, clipping included.
  void ExpectCodesConform(Dtype dtype, const std::vector<uint32_t>& values) const {
    std::vector<double> magnitudes;
    magnitudes.reserve(values.size());
    for (const uint32_t bits : values) {
      magnitudes.push_back(std::abs(reference::DecodeValue(dtype, bits)));
    }
    Bytes blocks;
    const size_t block_bytes = 32 * SizeOf(dtype);
    for (double anchor = reference::DecodeValue(dtype, 1); anchor < reference::LargestValue(dtype);
         anchor *= 2) {
      for (size_t i = 0; i < values.size(); ++i) {
        if (!(magnitudes[i] < 2 * anchor)) continue;
        if (blocks.size() % block_bytes == 0) {
          Append(reference::EncodeValue(dtype, anchor), dtype, blocks);
        }
        Append(values[i], dtype, blocks);
      }
      blocks.resize(RoundUp(blocks.size(), block_bytes));
    }
    for (const Element element : Every<Element>()) {
      ExpectBlocksConform({{.element = element}, dtype, ScaleRule::kFloor}, blocks);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(On, Exhaustive, testing::ValuesIn(DevicesAndTargets()),
                         testing::PrintToStringParamName());

std::vector<uint32_t> EveryHalf() {
  std::vector<uint32_t> bits(1 << 16);
  for (uint32_t i = 0; i < bits.size(); ++i) bits[i] = i;
  return bits;
}

// At every exponent: each point where a code or a scale can change, and the fp32 on either side.
std::vector<uint32_t> F32Boundaries() {
  std::vector<uint32_t> bits;
  for (uint32_t point = 0; point <= 0xFFF; ++point) {
    for (const int step : {-1, 0, 1}) {
      bits.push_back(((point << 19) + step) ^ (point % 3 == 0 ? 1U << 31 : 0));
    }
  }
  for (uint32_t subnormal = 0; subnormal < 1 << 12; ++subnormal) bits.push_back(subnormal);
  return bits;
}

TEST_P(Exhaustive, EveryBf16AsLargest) { ExpectScalesConform(Dtype::kBf16, EveryHalf()); }
TEST_P(Exhaustive, EveryF16AsLargest) { ExpectScalesConform(Dtype::kF16, EveryHalf()); }
TEST_P(Exhaustive, F32BoundariesAsLargest) { ExpectScalesConform(Dtype::kF32, F32Boundaries()); }

TEST_P(Exhaustive, EveryBf16UnderEveryScale) { ExpectCodesConform(Dtype::kBf16, EveryHalf()); }
TEST_P(Exhaustive, EveryF16UnderEveryScale) { ExpectCodesConform(Dtype::kF16, EveryHalf()); }
TEST_P(Exhaustive, F32BoundariesUnderEveryScale) {
  ExpectCodesConform(Dtype::kF32, F32Boundaries());
}

TEST_P(Exhaustive, EveryCodeUnderEveryScale) {
  Parts inputs;
  for (int i = 0; i < 256 * 256; ++i) {
    inputs[Part::kRowwiseData].push_back(i % 256);
    if (i % 32 == 0) inputs[Part::kRowwiseScales].push_back(i / 256);
  }
  inputs[Part::kColwiseData] = Transposed(inputs[Part::kRowwiseData], 1);
  inputs[Part::kColwiseScales] = inputs[Part::kRowwiseScales];
  for (const Dtype dtype : Every<Dtype>()) {
    for (const Element element : Every<Element>()) {
      ExpectConforms(MakePlan(DequantizeSpec{{{2048, 32}, {}, element}, dtype}), inputs);
      ExpectConforms(
          MakePlan(DequantizeSpec{{{32, 2048}, {}, element, Direction::kColwise}, dtype}), inputs);
    }
  }
}

}  // namespace
}  // namespace mxq::test
