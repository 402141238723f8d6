// Activations and their derivatives, on one thread's eight values.
#pragma once

#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu {

// act(x), or with kDerivative, act'(x).
template <bool kDerivative>
MXQ_DEVICE float Gated(const ActivationFormula& formula, float x) {
  constexpr float kMinusLog2E = -1.442695041F;
  const float square = fminf(x * x, kGateLimit * kGateLimit);
  const float exponent =
      x * fmaf(kMinusLog2E * formula.cubic, square, kMinusLog2E * formula.linear);
  const float gate = ApproximateReciprocal(1 + ApproximateExp2(exponent));
  if constexpr (!kDerivative) return x * gate;
  // In this order, so that a closed gate meets no overflow.
  return fmaf(fmaf(-gate, gate, gate) * x, fmaf(3 * formula.cubic, square, formula.linear), gate);
}

template <bool kDerivative>
MXQ_DEVICE float Rectified(const ActivationFormula& formula, float x) {
  const float relu = fmaxf(x, 0);
  if constexpr (!kDerivative) return formula.squared ? relu * relu : relu;
  return formula.squared ? 2 * relu : static_cast<float>(x > 0);
}

template <bool kDerivative>
MXQ_DEVICE Floats Activate(const ActivationFormula& formula, const Floats& inputs) {
  Floats results;
  if (formula.gated) {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i) results.at[i] = Gated<kDerivative>(formula, inputs.at[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kLaneValues; ++i)
      results.at[i] = Rectified<kDerivative>(formula, inputs.at[i]);
  }
  return results;
}

// NaN where `input` is a NaN or an Inf, and `result` elsewhere.
MXQ_DEVICE float NanUnlessFinite(float input, float result) { return fmaf(input, 0, result); }

MXQ_DEVICE Floats Forward(const ActivationFormula& formula, const Floats& x) {
  Floats results = Activate<false>(formula, x);
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) results.at[i] = NanUnlessFinite(x.at[i], results.at[i]);
  return results;
}

MXQ_DEVICE Floats Backward(const ActivationFormula& formula, const Floats& x, const Floats& a) {
  Floats results = Activate<true>(formula, a);
#pragma unroll
  for (int i = 0; i < kLaneValues; ++i) {
    results.at[i] = NanUnlessFinite(a.at[i], NanUnlessFinite(x.at[i], x.at[i] * results.at[i]));
  }
  return results;
}

}  // namespace mxq::gpu
