// Gated activations and their gradients, one row of a tile at a time.

// Highway includes this once for each instruction set.
#if defined(MXQ_GATED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_GATED_INL_H
#undef MXQ_GATED_INL_H
#else
#define MXQ_GATED_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "hwy/cache_control.h"
#include "mxq/kernels/cpu/activation-inl.h"
#include "mxq/kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Gates and ups are the halves of a row, or else they alternate.
template <Dtype kType>
class RowGater {
 public:
  RowGater(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan), buffers_(buffers), tile_(tile), fusion_(plan.spec().fusion) {}

  // Gives the tile's part of a row, not yet rounded, and then zeros to the end of a block.
  const float* Gate(int row) {
    const auto* weights = static_cast<const float*>(buffers_.inputs[Part::kRowWeights]);
    const float weight = fusion_.row_weights ? weights[tile_.RowInTensor(row)] : 1;
    const bool alternates = fusion_.activation == Activation::kSwigluOss;
    if (fusion_.backward && alternates) {
      AlternatingBackward(row, weight);
    } else if (fusion_.backward) {
      HalvesBackward(row, weight);
    } else if (alternates) {
      AlternatingForward(row, weight);
    } else {
      HalvesForward(row, weight);
    }
    if (fusion_.backward && fusion_.row_weights) SumTerms(row);
    std::fill(results_ + tile_.cols, results_ + RoundUp(tile_.cols, kBlockSize), 0);
    return results_;
  }

  // After the last row of a backward activation with row weights.
  void StoreGradientSums() const {
    float* sums = GradientSumsOf(plan_, buffers_) + tile_.RowInTensor(0);
    for (int run = 0; run < CeilDiv(tile_.cols, kGradientRunCols); ++run) {
      float* to = sums + (tile_.first_col / kGradientRunCols + run) * plan_.rows();
      if (run * kGradientRunCols < term_count_) {
        std::copy_n(gradient_sums_[run], tile_.rows, to);
      } else {
        std::fill_n(to, tile_.rows, 0);
      }
    }
  }

 private:
  using Value = Stored<kType>;

  // Part of a row of an input, in whole blocks. Loading from it fetches the same of a later row.
  struct Input {
    const Value* values;
    const Value* upcoming;

    HWY_INLINE Floats operator()(int64_t i) const {
      hwy::Prefetch(upcoming + i);
      return LoadFloats<kType>(values + i);
    }

    // The gates and the ups, if they alternate.
    HWY_INLINE std::pair<Floats, Floats> PairsAt(int64_t pair) const {
      hwy::Prefetch(upcoming + 2 * pair);
      return LoadPairs<kType>(values + 2 * pair);
    }
  };

  static HWY_INLINE Floats Product(Floats a, Floats b, Floats c) {
    return hn::Mul(hn::Mul(a, b), c);
  }

  Input Read(Part part, int row, int64_t col, int count, Value* stage) const {
    const Value* values = tile_.InputRow<Value>(plan_, buffers_, part, row) + col;
    const Value* upcoming = tile_.InputRow<Value>(plan_, buffers_, part, tile_.Ahead(row)) + col;
    if (count % kBlockSize == 0) return {values, upcoming};
    std::fill(std::copy_n(values, count, stage), stage + RoundUp(count, kBlockSize), 0);
    return {stage, upcoming};
  }

  // Calls `finish(i, gate)` with each vector of `count` gates, activated. As one loop, this would
  // be a chain of dependent operations too long for the processor to overlap.
  template <typename GateAt, typename Finish>
  HWY_INLINE void ActivateGates(int count, const GateAt gate_at, const Finish finish) const {
    const ActivationFormula formula = FormulaOf(fusion_.activation);
    HWY_ALIGN_MAX float partial[kTileCols];
    for (int i = 0; i < count; i += kFloatLanes) {
      hn::Store(ExponentOf(formula, gate_at(i)), FloatTag(), partial + i);
    }
    for (int i = 0; i < count; i += kFloatLanes) {
      hn::Store(Exp2(hn::Load(FloatTag(), partial + i)), FloatTag(), partial + i);
    }
    for (int i = 0; i < count; i += kFloatLanes) {
      finish(i, Logistic(formula, gate_at(i), hn::Load(FloatTag(), partial + i)));
    }
  }

  // Likewise `finish(i, gate, up)`, for the pairs of gpt-oss.
  template <typename Finish>
  HWY_INLINE void ActivatePairs(int count, const Input pairs, const Finish finish) const {
    const auto gate_at = [=](int64_t i) HWY_ATTR { return ClampOssGate(pairs.PairsAt(i).first); };
    ActivateGates(count, gate_at, [=](int64_t i, const Activated& clamped) HWY_ATTR {
      const auto [gate, up] = pairs.PairsAt(i);
      finish(i, OssGate(gate, clamped), OssUp(up));
    });
  }

  void HalvesForward(int row, float weight) {
    const int count = tile_.cols;
    const Input gates = Read(Part::kValues, row, tile_.first_col, count, staged_[0]);
    const Input ups = Read(Part::kValues, row, plan_.cols() + tile_.first_col, count, staged_[1]);
    ActivateGates(count, gates, [=, this](int64_t i, const Activated& gate) HWY_ATTR {
      hn::Store(Product(gate.value, ups(i), SplatFloat(weight)), FloatTag(), results_ + i);
    });
  }

  void AlternatingForward(int row, float weight) {
    const int count = tile_.cols;
    const Input pairs = Read(Part::kValues, row, 2 * tile_.first_col, 2 * count, staged_[0]);
    ActivatePairs(
        count, pairs, [=, this](int64_t i, const Activated& gate, const Activated& up) HWY_ATTR {
          hn::Store(Product(gate.value, up.value, SplatFloat(weight)), FloatTag(), results_ + i);
        });
  }

  // The tile has the gradients of some gates, and then of some ups.
  void HalvesBackward(int row, float weight) {
    const int64_t half = plan_.cols() / 2;
    const int gate_count = std::clamp<int64_t>(half - tile_.first_col, 0, tile_.cols);
    if (gate_count > 0) GatesBackward(row, weight, tile_.first_col, gate_count);
    if (gate_count < tile_.cols) {
      UpsBackward(row, weight, tile_.first_col + gate_count - half, tile_.cols - gate_count,
                  results_ + gate_count);
    }
    term_count_ = gate_count;
  }

  void GatesBackward(int row, float weight, int64_t pair, int count) {
    const Input gates = Read(Part::kActivationInput, row, pair, count, staged_[0]);
    const Input ups = Read(Part::kActivationInput, row, plan_.cols() / 2 + pair, count, staged_[1]);
    const Input gradients = Read(Part::kValues, row, pair, count, staged_[2]);
    const bool has_terms = fusion_.row_weights;
    ActivateGates(count, gates, [=, this](int64_t i, const Activated& gate) HWY_ATTR {
      const Floats up = ups(i);
      const Floats gradient = gradients(i);
      const Floats weighted = hn::Mul(gradient, SplatFloat(weight));
      hn::Store(Product(gate.slope, up, weighted), FloatTag(), results_ + i);
      if (has_terms) hn::Store(Product(gate.value, up, gradient), FloatTag(), terms_ + i);
    });
  }

  void UpsBackward(int row, float weight, int64_t pair, int count, float* results) {
    const Input gates = Read(Part::kActivationInput, row, pair, count, staged_[0]);
    const Input gradients = Read(Part::kValues, row, pair, count, staged_[2]);
    ActivateGates(count, gates, [=](int64_t i, const Activated& gate) HWY_ATTR {
      const Floats weighted = hn::Mul(gradients(i), SplatFloat(weight));
      hn::StoreU(hn::Mul(gate.value, weighted), FloatTag(), results + i);
    });
  }

  void AlternatingBackward(int row, float weight) {
    const int count = tile_.cols / 2;
    const Input pairs = Read(Part::kActivationInput, row, tile_.first_col, 2 * count, staged_[0]);
    const Input gradients = Read(Part::kValues, row, tile_.first_col / 2, count, staged_[2]);
    const bool has_terms = fusion_.row_weights;
    ActivatePairs(count, pairs,
                  [=, this](int64_t i, const Activated& gate, const Activated& up) HWY_ATTR {
                    const Floats gradient = gradients(i);
                    const Floats weighted = hn::Mul(gradient, SplatFloat(weight));
                    hn::StoreInterleaved2(Product(gate.slope, up.value, weighted),
                                          Product(gate.value, up.slope, weighted), FloatTag(),
                                          results_ + 2 * i);
                    if (!has_terms) return;
                    hn::StoreInterleaved2(Product(gate.value, up.value, gradient),
                                          hn::Zero(FloatTag()), FloatTag(), terms_ + 2 * i);
                  });
    term_count_ = tile_.cols;
  }

  void SumTerms(int row) {
    std::fill(terms_ + term_count_, terms_ + RoundUp(term_count_, kGradientRunCols), 0);
    for (int first = 0; first < term_count_; first += kGradientRunCols) {
      Floats sum = hn::Zero(FloatTag());
      for (int i = 0; i < kGradientRunCols; i += kFloatLanes) {
        sum = hn::Add(sum, hn::Load(FloatTag(), terms_ + first + i));
      }
      gradient_sums_[first / kGradientRunCols][row] = hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  const Fusion fusion_;
  int term_count_ = 0;
  alignas(kCacheLine) float results_[kTileCols + kBlockSize];
  alignas(kCacheLine) float terms_[kTileCols];  // Of the weight's gradient, in the gates' columns.
  float gradient_sums_[kTileCols / kGradientRunCols][kBandRows];
  Value staged_[3][2 * kTileCols];
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
