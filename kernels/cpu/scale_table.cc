#include "mxq/kernels/cpu/scale_table.h"

#include <algorithm>
#include <array>
#include <bit>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/scale.h"

namespace mxq::cpu {
namespace {

constexpr EveryScale TabulateDecoding(Element element, Dtype half) {
  const ElementFormat format = FormatOf(element);
  const int binade = 1 << format.mantissa_bits;
  const int half_bias = half == Dtype::kF16 ? 15 : kF32Bias;
  EveryScale table{};
  for (int scale = 0; scale < 256; ++scale) {
    table.value[scale] = std::bit_cast<float>(ScaleBits(scale));
    const int shift = scale - kF32Bias + half_bias - format.bias;  // Of the exponent field.
    table.rebias[scale] = static_cast<int16_t>(shift * (1 << MantissaBitsOf(half)));
    table.subnormal_until[scale] = std::max(1, 1 - shift) * binade - 1;
    table.finite_until[scale] =
        std::min<int>((2 * half_bias + 1 - shift) * binade - 1, format.largest_code);
  }
  table.finite_until[kNanScale] = -1;
  return table;
}

constexpr std::array<EveryScale, 2> TabulateHalves(Element element) {
  return {TabulateDecoding(element, Dtype::kBf16), TabulateDecoding(element, Dtype::kF16)};
}

}  // namespace

const EveryScale& DecodingTable(Element element, Dtype dtype) {
  static constexpr std::array kTables = {
      TabulateHalves(Element::kE4M3), TabulateHalves(Element::kE5M2),
      TabulateHalves(Element::kE4M3Fnuz), TabulateHalves(Element::kE5M2Fnuz)};
  return kTables[static_cast<int>(element)][dtype == Dtype::kF16 ? 1 : 0];
}

}  // namespace mxq::cpu
