// Activations and their derivatives, on a vector.

// Highway includes this once for each instruction set.
#if defined(MXQ_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_ACTIVATION_INL_H
#undef MXQ_ACTIVATION_INL_H
#else
#define MXQ_ACTIVATION_INL_H
#endif

#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/activation.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Within 2e-7. It is Inf from 128 on, and never less than 2^-126.
HWY_INLINE Floats Exp2(Floats x) {
  const Floats rounder = SplatFloat(0x1.8p23F);  // A sum with this has an integer in its last bits.
  const Floats near = hn::Clamp(x, SplatFloat(-126), SplatFloat(128));
  const Floats whole = hn::Add(near, rounder);
  const Floats rest = hn::Sub(near, hn::Sub(whole, rounder));
  Floats power = hn::MulAdd(SplatFloat(0.00132647265F), rest, SplatFloat(0.00967151329F));
  power = hn::MulAdd(power, rest, SplatFloat(0.0555073375F));
  power = hn::MulAdd(power, rest, SplatFloat(0.240222421F));
  power = hn::MulAdd(power, rest, SplatFloat(0.693146978F));
  power = hn::MulAdd(power, rest, SplatFloat(1));
  return FromBits(hn::Add(BitsOf(power), hn::ShiftLeft<kF32MantissaBits>(BitsOf(whole))));
}

struct Activated {
  Floats value;
  Floats slope;
};

HWY_INLINE Floats LimitedSquare(Floats x) {
  return hn::Min(hn::Mul(x, x), SplatFloat(kLogisticLimit * kLogisticLimit));
}

// The power of two in the denominator of the logistic.
HWY_INLINE Floats ExponentOf(const ActivationFormula& formula, Floats x) {
  constexpr float kMinusLog2E = -1.442695041F;
  return hn::Mul(x, hn::MulAdd(SplatFloat(kMinusLog2E * formula.cubic), LimitedSquare(x),
                               SplatFloat(kMinusLog2E * formula.linear)));
}

// `power` is Exp2 of ExponentOf `x`. If `x` is a NaN or an Inf, the value is not finite and the
// slope is NaN.
HWY_INLINE Activated Logistic(const ActivationFormula& formula, Floats x, Floats power) {
  const Floats open = hn::Div(SplatFloat(1), hn::Add(SplatFloat(1), power));
  const Floats steepness =
      hn::MulAdd(SplatFloat(3 * formula.cubic), LimitedSquare(x), SplatFloat(formula.linear));
  // In this order, so that a closed one meets no overflow.
  return {hn::Mul(x, open),
          hn::MulAdd(hn::Mul(hn::Mul(open, hn::Sub(SplatFloat(1), open)), x), steepness, open)};
}

HWY_INLINE Activated Logistic(const ActivationFormula& formula, Floats x) {
  return Logistic(formula, x, Exp2(ExponentOf(formula, x)));
}

// NaN where `input` is a NaN or an Inf, and `result` elsewhere.
HWY_INLINE Floats NanUnlessFinite(Floats input, Floats result) {
  return hn::MulAdd(input, hn::Zero(FloatTag()), result);
}

HWY_INLINE Activated Rectified(const ActivationFormula& formula, Floats x) {
  const Floats relu = hn::Max(x, hn::Zero(FloatTag()));
  const Floats step = hn::IfThenElseZero(hn::Gt(x, hn::Zero(FloatTag())), SplatFloat(1));
  return {formula.squared ? hn::Mul(relu, relu) : relu,
          NanUnlessFinite(x, formula.squared ? hn::Add(relu, relu) : step)};
}

HWY_INLINE Floats ClampOssGate(Floats gate) {
  return NanUnlessFinite(gate, hn::Min(gate, SplatFloat(kOssLimit)));
}

// `clamped` is the Logistic of ClampOssGate(gate).
HWY_INLINE Activated OssGate(Floats gate, const Activated& clamped) {
  const auto is_clamped = hn::Gt(gate, SplatFloat(kOssLimit));
  return {clamped.value, NanUnlessFinite(gate, hn::IfThenZeroElse(is_clamped, clamped.slope))};
}

HWY_INLINE Activated OssUp(Floats up) {
  const Floats limit = SplatFloat(kOssLimit);
  return {NanUnlessFinite(up, hn::Add(hn::Clamp(up, hn::Neg(limit), limit), SplatFloat(1))),
          NanUnlessFinite(up, hn::IfThenZeroElse(hn::Gt(hn::Abs(up), limit), SplatFloat(1)))};
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
