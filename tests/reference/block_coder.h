// One block of any format, as docs/format.md has it.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "mxq/kernels/format/statistics.h"
#include "mxq/kernels/plan/spec.h"
#include "mxq/tests/reference/numbers.h"

namespace mxq::reference {

inline bool IsFp4(Format format) { return format == Format::kMxfp4 || format == Format::kNvfp4; }

inline int ScaleBytesOf(Format format) { return format == Format::kMxfp8 || IsFp4(format) ? 1 : 4; }

float TensorScaleOf(double largest);

// A scale is the bits that are stored for it. A code has a byte to itself.
class BlockCoder {
 public:
  explicit BlockCoder(const Encoding& encoding, float tensor_scale = 1)
      : format_(encoding.format), element_(encoding.element), tensor_scale_(tensor_scale) {}

  // `amax` is Inf if a value is not finite. `weights` is empty, or has one for each value.
  uint32_t ChooseScale(ScaleRule rule, double amax, std::span<const double> values,
                       std::span<const double> weights) const;

  bool IsNan(uint32_t scale) const { return std::isnan(Factor(scale)); }
  uint8_t Encode(double value, uint32_t scale) const;
  double ElementOf(uint8_t code) const;
  double Decode(uint8_t code, uint32_t scale) const;  // It may be past the largest fp32.
  void Measure(double value, uint32_t scale, DirectionStatistics& statistics) const;

 private:
  bool IsValid() const;
  double Factor(uint32_t scale) const;
  float Inverse(uint32_t scale) const;
  double Scaled(double value, uint32_t scale) const;
  uint32_t Search(int first, int least, int most, std::span<const double> values,
                  std::span<const double> weights) const;
  float SquaredError(uint32_t scale, float unit, std::span<const double> values,
                     std::span<const double> weights) const;

  Format format_;
  Element element_;
  float tensor_scale_;
};

}  // namespace mxq::reference
