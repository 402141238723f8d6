// Activations and dbias, one row of a tile at a time.

// Highway includes this once for each instruction set.
#if defined(MXQ_FUSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_FUSION_INL_H
#undef MXQ_FUSION_INL_H
#else
#define MXQ_FUSION_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/contrib/math/math-inl.h"
#include "mxq/kernels/cpu/lanes-inl.h"
#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/plan/spec.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

HWY_INLINE Floats Logistic(Floats x) {
  const Floats limit = SplatFloat(87.0F);  // Keeps the result a normal number.
  const Floats one = SplatFloat(1.0F);
  const Floats exponential = hn::Exp(FloatTag(), hn::Min(hn::Neg(x), limit));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Neg(limit)), hn::Div(one, hn::Add(one, exponential)));
}

// Gives act(x), or with `derivative`, act'(x).
HWY_INLINE Floats Activate(const ActivationFormula& formula, bool derivative, Floats x) {
  if (!formula.gated) {
    const Floats relu = hn::Max(x, hn::Zero(FloatTag()));
    if (!derivative) return formula.squared ? hn::Mul(relu, relu) : relu;
    if (formula.squared) return hn::Add(relu, relu);
    return hn::IfThenElseZero(hn::Gt(x, hn::Zero(FloatTag())), SplatFloat(1.0F));
  }
  const Floats near = hn::Clamp(x, SplatFloat(-kGateLimit), SplatFloat(kGateLimit));
  const Floats square = hn::Mul(near, near);
  const Floats linear = SplatFloat(formula.linear);
  const Floats gate =
      Logistic(hn::Mul(near, hn::MulAdd(SplatFloat(formula.cubic), square, linear)));
  if (!derivative) return hn::Mul(x, gate);
  const Floats slope = hn::Mul(near, hn::MulAdd(SplatFloat(3 * formula.cubic), square, linear));
  return hn::MulAdd(hn::Mul(gate, hn::Sub(SplatFloat(1.0F), gate)), slope, gate);
}

// NaN where `input` is a NaN or an Inf, and `result` elsewhere.
HWY_INLINE Floats NanUnlessFinite(Floats input, Floats result) {
  return hn::IfThenElse(hn::IsFinite(input), result, FromBits(Splat(kF32NanBits)));
}

// Adds a row of `count` values, after any activation, to `sums`, and returns the row to quantize:
// `values`, or else `scratch`. `sums` has room for whole blocks.
template <Dtype kType>
const Stored<kType>* FuseRow(const Fusion& fusion, const Stored<kType>* values,
                             const Stored<kType>* activation_input, int64_t count, float* sums,
                             Stored<kType>* scratch) {
  const bool activates = fusion.activation != Activation::kNone;
  const ActivationFormula formula = FormulaOf(fusion.activation);
  if (fusion.backward) std::copy_n(activation_input, count, scratch);
  MapBlocks(values, count, scratch,
            [&](const Stored<kType>* in, Stored<kType>* out, int64_t col) HWY_ATTR {
              for (int i = 0; i < kBlockSize; i += kFloatLanes) {
                const Floats x = LoadFloats<kType>(in + i);
                Floats result = x;
                if (fusion.backward) {
                  const Floats a = LoadFloats<kType>(out + i);
                  result = NanUnlessFinite(a, hn::Mul(x, Activate(formula, true, a)));
                } else if (activates) {
                  result = Activate(formula, false, x);
                }
                if (activates) {
                  result = NanUnlessFinite(x, result);
                  StoreFloats<kType>(result, out + i);
                }
                float* sum = sums + col + i;
                hn::StoreU(hn::Add(hn::LoadU(FloatTag(), sum), result), FloatTag(), sum);
              }
            });
  return activates ? scratch : values;
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
