// Number formats from their definitions, in doubles. Slow, and shares no code with the kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "mxq/kernels/format/types.h"

namespace mxq::reference {

using Bytes = std::vector<uint8_t>;

double DecodeValue(Dtype dtype, uint32_t bits);
uint32_t EncodeValue(Dtype dtype, double value);  // IEEE rounding; NaN is all ones but the sign.
double LargestValue(Dtype dtype);

std::vector<double> DecodeValues(Dtype dtype, const Bytes& bytes);
Bytes EncodeValues(Dtype dtype, const std::vector<double>& values);

double DecodeElement(Element element, uint8_t code);
uint8_t EncodeElement(Element element, double value);  // To nearest even, saturating.
double LargestElement(Element element);

double DecodeE2M1(uint8_t code);
uint8_t EncodeE2M1(double value);  // Likewise.

// The E8M0 byte of a block whose largest magnitude is the finite `amax`.
uint8_t ChooseScale(ScaleRule rule, Element element, double amax);
uint8_t ChooseE2M1Scale(ScaleRule rule, double amax);

}  // namespace mxq::reference
