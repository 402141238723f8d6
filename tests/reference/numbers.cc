#include "mxq/tests/reference/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

namespace mxq::reference {
namespace {

// A sign, an exponent and a fraction, read as IEEE 754 reads them.
struct Layout {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  uint32_t infinity() const { return sign() - (1U << fraction_bits); }

  // With no exponent set aside for Inf and NaN.
  double Magnitude(uint32_t bits) const {
    const int exponent = static_cast<int>(bits % sign() >> fraction_bits);
    const double fraction = bits % (1U << fraction_bits);
    const double significand = exponent == 0 ? fraction : fraction + (1U << fraction_bits);
    return std::ldexp(significand, std::max(exponent, 1) - bias() - fraction_bits);
  }

  double Decode(uint32_t bits) const {
    if (bits % sign() > infinity()) return NAN;
    const double magnitude = bits % sign() == infinity() ? INFINITY : Magnitude(bits);
    return (bits & sign()) != 0 ? -magnitude : magnitude;
  }
};

Layout LayoutOf(Dtype dtype) {
  if (dtype == Dtype::kBf16) return {8, 7};
  return dtype == Dtype::kF16 ? Layout{5, 10} : Layout{8, 23};
}

Layout LayoutOf(Element element) {
  return element == Element::kE4M3 || element == Element::kE4M3Fnuz ? Layout{4, 3} : Layout{5, 2};
}

bool IsFnuz(Element element) {
  return element == Element::kE4M3Fnuz || element == Element::kE5M2Fnuz;
}

// The value of each positive finite code, in order.
const std::vector<double>& FiniteElements(Element element) {
  const auto list = [](Element type) {
    std::vector<double> values;
    for (uint8_t code = 0; std::isfinite(DecodeElement(type, code)); ++code) {
      values.push_back(DecodeElement(type, code));
    }
    return values;
  };
  static const std::array lists = {list(Element::kE4M3), list(Element::kE5M2),
                                   list(Element::kE4M3Fnuz), list(Element::kE5M2Fnuz)};
  return lists[static_cast<int>(element)];
}

constexpr std::array<double, 8> kE2M1 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

// Ties go to an even index.
size_t Nearest(std::span<const double> magnitudes, double value) {
  const double magnitude = std::min(std::abs(value), magnitudes.back());
  const size_t above = std::ranges::lower_bound(magnitudes, magnitude) - magnitudes.begin();
  if (above == 0) return 0;
  const double middle = (magnitudes[above - 1] + magnitudes[above]) / 2;
  return magnitude < middle || (magnitude == middle && above % 2 == 1) ? above - 1 : above;
}

uint8_t ChooseExponent(ScaleRule rule, double largest, int fraction_bits, double amax) {
  if (amax == 0) return 0;
  const int exponent = std::ilogb(amax);
  const double significand = std::ldexp(amax, -exponent);
  const int floor = exponent - std::ilogb(largest);
  const double steps_per_binade = 1 << fraction_bits;
  bool up = false;
  if (rule == ScaleRule::kRceil) up = std::ldexp(amax, -floor) > largest;
  if (rule == ScaleRule::kCeil) up = significand > 1;
  if (rule == ScaleRule::kEven) {
    up = std::round(significand * steps_per_binade) == 2 * steps_per_binade;
  }
  if (rule == ScaleRule::kCompressedTensors) up = significand >= 1.75;
  return std::max(0, floor + (up ? 1 : 0) + 127);
}

}  // namespace

double DecodeValue(Dtype dtype, uint32_t bits) { return LayoutOf(dtype).Decode(bits); }

uint32_t EncodeValue(Dtype dtype, double value) {
  const Layout layout = LayoutOf(dtype);
  if (std::isnan(value)) return layout.sign() - 1;
  const uint32_t sign = std::signbit(value) ? layout.sign() : 0;
  const double magnitude = std::abs(value);
  if (magnitude >= std::ldexp(2, layout.bias())) return sign | layout.infinity();
  const int exponent = std::max(std::ilogb(magnitude), 1 - layout.bias());
  const double steps = std::nearbyint(std::ldexp(magnitude, layout.fraction_bits - exponent));
  const uint32_t binades_below = exponent + layout.bias() - 1;
  return sign | ((binades_below << layout.fraction_bits) + static_cast<uint32_t>(steps));
}

double LargestValue(Dtype dtype) { return DecodeValue(dtype, LayoutOf(dtype).infinity() - 1); }

std::vector<double> DecodeValues(Dtype dtype, const Bytes& bytes) {
  std::vector<double> values(bytes.size() / SizeOf(dtype));
  for (size_t i = 0; i < values.size(); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * SizeOf(dtype)], SizeOf(dtype));
    values[i] = DecodeValue(dtype, bits);
  }
  return values;
}

Bytes EncodeValues(Dtype dtype, const std::vector<double>& values) {
  Bytes bytes(values.size() * SizeOf(dtype));
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = EncodeValue(dtype, values[i]);
    std::memcpy(&bytes[i * SizeOf(dtype)], &bits, SizeOf(dtype));
  }
  return bytes;
}

double DecodeElement(Element element, uint8_t code) {
  const Layout layout = LayoutOf(element);
  if (element == Element::kE5M2) return layout.Decode(code);
  if (IsFnuz(element) ? code == 0x80 : code % 0x80 == 0x7F) return NAN;
  const double magnitude =
      layout.Magnitude(code) / (IsFnuz(element) ? 2 : 1);  // A bias of one more.
  return code < 0x80 ? magnitude : -magnitude;
}

uint8_t EncodeElement(Element element, double value) {
  if (std::isnan(value)) return IsFnuz(element) ? 0x80 : 0x7F;
  const size_t code = Nearest(FiniteElements(element), value);
  if (code == 0 && IsFnuz(element)) return 0;
  return code + (std::signbit(value) ? 0x80 : 0);
}

double LargestElement(Element element) { return FiniteElements(element).back(); }

double DecodeE2M1(uint8_t code) { return code < 8 ? kE2M1[code] : -kE2M1[code - 8]; }

uint8_t EncodeE2M1(double value) { return Nearest(kE2M1, value) + (std::signbit(value) ? 8 : 0); }

uint8_t ChooseScale(ScaleRule rule, Element element, double amax) {
  return ChooseExponent(rule, LargestElement(element), LayoutOf(element).fraction_bits, amax);
}

uint8_t ChooseE2M1Scale(ScaleRule rule, double amax) {
  return ChooseExponent(rule, kE2M1.back(), 1, amax);
}

}  // namespace mxq::reference
