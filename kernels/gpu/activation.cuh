// Activations and their derivatives, on one value.
#pragma once

#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/gpu/intrinsics.cuh"

namespace mxq::gpu {

struct Activated {
  float value;
  float slope;
};

// If `x` is a NaN or an Inf, the value is not finite and the slope is NaN.
template <bool kCubic = true>
MXQ_DEVICE Activated Logistic(const ActivationFormula& formula, float x) {
  constexpr float kMinusLog2E = -1.442695041F;
  float factor = kMinusLog2E * formula.linear;
  float steepness = formula.linear;
  if constexpr (kCubic) {
    const float square = fminf(x * x, kLogisticLimit * kLogisticLimit);
    factor = fmaf(kMinusLog2E * formula.cubic, square, factor);
    steepness = fmaf(3 * formula.cubic, square, steepness);
  }
  const float open = ApproximateReciprocal(1 + ApproximateExp2(x * factor));
  // In this order, so that a closed one meets no overflow.
  return {x * open, fmaf(fmaf(-open, open, open) * x, steepness, open)};
}

// NaN where `input` is a NaN or an Inf, and `result` elsewhere.
MXQ_DEVICE float NanUnlessFinite(float input, float result) { return fmaf(input, 0, result); }

MXQ_DEVICE Activated Rectified(const ActivationFormula& formula, float x) {
  const float relu = fmaxf(x, 0);
  return {formula.squared ? relu * relu : relu,
          NanUnlessFinite(x, formula.squared ? 2 * relu : static_cast<float>(x > 0))};
}

// The factors of a gated activation, each with its slope.
struct Factors {
  Activated gate;
  Activated up;
};

MXQ_DEVICE Factors OssFactors(const ActivationFormula& formula, float gate, float up) {
  const Activated of_gate = Logistic<false>(formula, NanUnlessFinite(gate, fminf(gate, kOssLimit)));
  return {{of_gate.value, NanUnlessFinite(gate, gate > kOssLimit ? 0 : of_gate.slope)},
          {NanUnlessFinite(up, fminf(fmaxf(up, -kOssLimit), kOssLimit) + 1),
           NanUnlessFinite(up, fabsf(up) > kOssLimit ? 0 : 1)}};
}

}  // namespace mxq::gpu
