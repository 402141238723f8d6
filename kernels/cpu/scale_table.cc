#include "mxq/kernels/cpu/scale_table.h"

#include <algorithm>
#include <bit>

#include "mxq/kernels/format/element.h"
#include "mxq/kernels/format/scale.h"

namespace mxq::cpu {
namespace {

constexpr EveryScale TabulateFactors() {
  EveryScale table{};
  for (int scale = 0; scale < 256; ++scale) {
    table.inverse[scale] = std::bit_cast<float>(InverseScaleBits(scale));
    table.value[scale] = std::bit_cast<float>(ScaleBits(scale));
  }
  return table;
}

constexpr EveryScale TabulateEncoding(Element element) {
  constexpr int kBinade = 1 << kKeyMantissaBits;
  const ElementFormat format = FormatOf(element);
  EveryScale table = TabulateFactors();
  for (int scale = 0; scale < 256; ++scale) {
    // Under a scale below the bias, even a subnormal value can have a normal code.
    const bool works = scale >= format.bias && scale != kNanScale;
    const int rebias = works ? (scale - format.bias) * kBinade : 0;
    table.rebias[scale] = rebias;
    table.zero_until[scale] = std::max(0, rebias - format.mantissa_bits * kBinade);
    table.subnormal_until[scale] = works ? rebias + kBinade - 1 : kKeyMagnitude;
  }
  table.zero_until[kNanScale] = -1;
  return table;
}

constexpr EveryScale TabulateDecoding(Element element, DType half) {
  const ElementFormat format = FormatOf(element);
  const int binade = 1 << format.mantissa_bits;
  const int half_bias = half == DType::kF16 ? 15 : kF32Bias;
  EveryScale table = TabulateFactors();
  for (int scale = 0; scale < 256; ++scale) {
    const int shift = scale - kF32Bias + half_bias - format.bias;  // Of the exponent field.
    table.rebias[scale] = static_cast<int16_t>(shift * (1 << MantissaBitsOf(half)));
    table.subnormal_until[scale] = std::max(1, 1 - shift) * binade - 1;
    table.finite_until[scale] =
        std::min<int>((2 * half_bias + 1 - shift) * binade - 1, format.largest_code);
  }
  table.finite_until[kNanScale] = -1;
  return table;
}

}  // namespace

const EveryScale& EncodingTable(Element element) {
  static constexpr EveryScale kTables[] = {TabulateEncoding(Element::kE4M3),
                                           TabulateEncoding(Element::kE5M2)};
  return kTables[static_cast<int>(element)];
}

const EveryScale& DecodingTable(Element element, DType dtype) {
  static constexpr EveryScale kTables[][2] = {{TabulateDecoding(Element::kE4M3, DType::kBf16),
                                               TabulateDecoding(Element::kE4M3, DType::kF16)},
                                              {TabulateDecoding(Element::kE5M2, DType::kBf16),
                                               TabulateDecoding(Element::kE5M2, DType::kF16)}};
  return kTables[static_cast<int>(element)][dtype == DType::kF16 ? 1 : 0];
}

}  // namespace mxq::cpu
