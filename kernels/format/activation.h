// The five activations as two families of data, so that one kernel serves them all.
#pragma once

#include "mxq/kernels/format/types.h"

namespace mxq {

struct ActivationFormula {
  // If so, x * logistic(x * (linear + cubic * x^2)). If not, relu(x), perhaps squared.
  bool gated;
  float linear;
  float cubic;
  bool squared;
};

// Beyond this magnitude every gate is exactly 0 or 1. Clamping to it keeps x^3 finite.
inline constexpr float kGateLimit = 1000.0F;

MXQ_HOST_DEVICE constexpr ActivationFormula FormulaOf(Activation activation) {
  switch (activation) {
    case Activation::kGelu:  // (1 + tanh(z)) / 2 is logistic(2z).
      return {.gated = true, .linear = 2 * 0.79788456, .cubic = 2 * 0.79788456 * 0.044715};
    case Activation::kQgelu:
      return {.gated = true, .linear = 1.702F};
    case Activation::kSilu:
      return {.gated = true, .linear = 1.0F};
    case Activation::kSrelu:
      return {.squared = true};
    case Activation::kRelu:
    case Activation::kNone:
      break;
  }
  return {};
}

}  // namespace mxq
