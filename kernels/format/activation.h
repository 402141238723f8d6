// The activations as two families of data, so that one kernel serves them all.
#pragma once

#include "mxq/kernels/format/types.h"

namespace mxq {

// Of a gated activation, this is what it does to the gate.
struct ActivationFormula {
  // If so, x * logistic(x * (linear + cubic * x^2)). If not, relu(x), perhaps squared.
  bool logistic;
  float linear;
  float cubic;
  bool squared;
};

// Beyond this magnitude every logistic is exactly 0 or 1. Clamping to it keeps x^3 finite.
inline constexpr float kLogisticLimit = 1000.0F;

// gpt-oss clamps its gate from above, and its up on both sides. It then adds one to the up.
inline constexpr float kOssLimit = 7.0F;

// The gradient of a row's weight is summed in fp32 over runs of this many of the result's columns.
inline constexpr int kGradientRunCols = 64;

MXQ_HOST_DEVICE constexpr ActivationFormula FormulaOf(Activation activation) {
  switch (activation) {
    case Activation::kGelu:  // (1 + tanh(z)) / 2 is logistic(2z).
    case Activation::kGeglu:
      return {.logistic = true, .linear = 2 * 0.79788456, .cubic = 2 * 0.79788456 * 0.044715};
    case Activation::kQgelu:
    case Activation::kSwigluOss:
      return {.logistic = true, .linear = 1.702F};
    case Activation::kSilu:
    case Activation::kSwiglu:
      return {.logistic = true, .linear = 1.0F};
    case Activation::kSrelu:
      return {.squared = true};
    case Activation::kRelu:
    case Activation::kNone:
      break;
  }
  return {};
}

}  // namespace mxq
