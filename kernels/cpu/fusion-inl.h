// Activations and their sums, one row of a tile at a time.

// Highway includes this once for each instruction set.
#if defined(MXQ_FUSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_FUSION_INL_H
#undef MXQ_FUSION_INL_H
#else
#define MXQ_FUSION_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "hwy/cache_control.h"
#include "mxq/kernels/cpu/activation-inl.h"
#include "mxq/kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// The rounded result for each 16-bit value. Looking one up is quicker than an exponential.
template <Dtype kType, Activation kActivation>
const Stored<kType>* Table() {
  using Results = std::array<Stored<kType>, 1 << 16>;
  static const Results table = []() HWY_ATTR {
    Results results;
    std::iota(results.begin(), results.end(), 0);
    const auto result_at = [&](size_t i) HWY_ATTR {
      const Floats x = LoadFloats<kType>(&results[i]);
      return NanUnlessFinite(x, Logistic(FormulaOf(kActivation), x).value);
    };
    for (size_t i = 0; i < results.size(); i += 2 * kFloatLanes) {
      StoreResults<kType>(result_at(i), result_at(i + kFloatLanes), &results[i]);
    }
    return results;
  }();
  return table.data();
}

// Null if the fusion has no table.
template <Dtype kType>
const Stored<kType>* TableOf(const Fusion& fusion) {
  if constexpr (sizeof(Stored<kType>) == 2) {
    if (fusion.backward || fusion.dbias) return nullptr;
    if (fusion.activation == Activation::kGelu) return Table<kType, Activation::kGelu>();
    if (fusion.activation == Activation::kQgelu) return Table<kType, Activation::kQgelu>();
    if (fusion.activation == Activation::kSilu) return Table<kType, Activation::kSilu>();
  }
  return nullptr;
}

template <Dtype kType>
class RowFuser {
 public:
  using Value = Stored<kType>;

  RowFuser(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan),
        buffers_(buffers),
        tile_(tile),
        fusion_(plan.spec().fusion),
        results_(TableOf<kType>(fusion_)) {}

  // Gives the tile's part of a row, ready to be quantized: in the input, or else in `scratch`.
  const Value* Fuse(int row, Value* scratch) {
    const Value* values = RowOf(Part::kValues, row);
    if (fusion_.activation == Activation::kNone) {
      if (fusion_.dbias) AddToSums(Padded(values + tile_.first_col, staged_[0]));
      return values + tile_.first_col;
    }
    if (fusion_.activation == Activation::kSwigluOss) {
      Gate<true>(row, scratch);
    } else if (IsGated(fusion_.activation)) {
      Gate<false>(row, scratch);
    } else if (results_ != nullptr) {
      LookUp(row, scratch);
    } else if (const ActivationFormula formula = FormulaOf(fusion_.activation); formula.logistic) {
      Activate(row, scratch, [formula](Floats x) HWY_ATTR { return Logistic(formula, x); });
    } else {
      Activate(row, scratch, [formula](Floats x) HWY_ATTR { return Rectified(formula, x); });
    }
    return scratch;
  }

  // Of the rows so far, from before they were rounded.
  const float* column_sums() const { return sums_; }

 private:
  const Value* RowOf(Part part, int row) const {
    return static_cast<const Value*>(buffers_.inputs[part]) +
           tile_.RowInTensor(row) * buffers_.RowStride(plan_, part);
  }

  // How far the next row of an input is.
  int64_t ToNext(Part part, int row) const {
    return row + 1 < tile_.rows ? buffers_.RowStride(plan_, part) : 0;
  }

  // The tile's width of `values`, in whole blocks. `stage` is zero past that width.
  const Value* Padded(const Value* values, Value* stage) const {
    if (tile_.cols % kBlockSize == 0) return values;
    std::copy_n(values, tile_.cols, stage);
    return stage;
  }

  // Fills `stage` from `row`, with `index_of` taking a column of the result.
  template <typename IndexOf>
  const Value* Gather(const Value* row, Value* stage, const IndexOf index_of) const {
    const int64_t first = tile_.first_col;
    for (int i = 0, count = tile_.cols; i < count; ++i) stage[i] = row[index_of(first + i)];
    return stage;
  }

  // The same from two runs: columns before `half` are at `before`, and the others at `after`.
  const Value* Join(const Value* before, const Value* after, int64_t half, Value* stage) const {
    const int64_t count = std::clamp<int64_t>(half - tile_.first_col, 0, tile_.cols);
    if (count == 0) return Padded(after + (tile_.first_col - half), stage);
    if (count == tile_.cols) return Padded(before + tile_.first_col, stage);
    std::copy_n(after, tile_.cols - count, std::copy_n(before + tile_.first_col, count, stage));
    return stage;
  }

  static HWY_INLINE void Add(Floats terms, float* sums) {
    hn::Store(hn::Add(hn::Load(FloatTag(), sums), terms), FloatTag(), sums);
  }

  void AddToSums(const Value* values) {
    for (int i = 0, count = tile_.cols; i < count; i += kFloatLanes) {
      Add(LoadFloats<kType>(values + i), sums_ + i);
    }
  }

  // Stores `result_at(i)` for each vector. Arithmetic leaves time to fetch what comes next.
  template <typename ResultAt>
  HWY_INLINE void Store(Value* to, const Value* upcoming, const ResultAt result_at) {
    float* const sums = fusion_.dbias ? sums_ : nullptr;
    for (int i = 0, count = tile_.cols; i < count; i += 2 * kFloatLanes) {
      hwy::Prefetch(upcoming + i);
      const Floats low = result_at(i);
      const Floats high = result_at(i + kFloatLanes);
      StoreResults<kType>(low, high, to + i);
      if (sums == nullptr) continue;
      Add(low, sums + i);
      Add(high, sums + i + kFloatLanes);
    }
  }

  void LookUp(int row, Value* to) {
    if constexpr (sizeof(Value) == 2) {
      const Value* from = RowOf(Part::kValues, row) + tile_.first_col;
      const Value* upcoming = from + ToNext(Part::kValues, row);
      const Value* x = Padded(from, staged_[0]);
      const Value* results = results_;
      for (int block = 0, count = tile_.cols; block < count; block += kBlockSize) {
        hwy::Prefetch(upcoming + block);
        HWY_UNROLL(32)
        for (int i = 0; i < kBlockSize; ++i) to[block + i] = results[x[block + i]];
      }
    }
  }

  template <typename Function>
  void Activate(int row, Value* to, const Function function) {
    const Part last = fusion_.backward ? Part::kActivationInput : Part::kValues;
    const Value* first = RowOf(last, row) + tile_.first_col;
    const Value* upcoming = first + ToNext(last, row);
    const Value* a = Padded(first, staged_[0]);
    if (!fusion_.backward) {
      return Store(to, upcoming, [=](int i) HWY_ATTR {
        const Floats x = LoadFloats<kType>(a + i);
        return NanUnlessFinite(x, function(x).value);
      });
    }
    const Value* values = Padded(RowOf(Part::kValues, row) + tile_.first_col, staged_[1]);
    Store(to, upcoming, [=](int i) HWY_ATTR {
      const Floats x = LoadFloats<kType>(values + i);
      return NanUnlessFinite(x, hn::Mul(x, function(LoadFloats<kType>(a + i)).slope));
    });
  }

  template <bool kOss>
  void Gate(int row, Value* to) {
    const auto* weights = static_cast<const float*>(buffers_.inputs[Part::kRowWeights]);
    const float weight = fusion_.row_weights ? weights[tile_.RowInTensor(row)] : 1;
    if (fusion_.backward) return GateBackward<kOss>(row, weight, to);
    const Value* values = RowOf(Part::kValues, row);
    const Value* gates = kOss ? Gather(values, staged_[0], [](int64_t col) { return 2 * col; })
                              : Padded(values + tile_.first_col, staged_[0]);
    const Value* ups = kOss ? Gather(values, staged_[1], [](int64_t col) { return 2 * col + 1; })
                            : Padded(values + plan_.cols() + tile_.first_col, staged_[1]);
    const ActivationFormula formula = FormulaOf(fusion_.activation);
    Store(to, values + tile_.first_col + ToNext(Part::kValues, row), [=](int i) HWY_ATTR {
      const auto [gate, up] =
          FactorsOf<kOss>(formula, LoadFloats<kType>(gates + i), LoadFloats<kType>(ups + i));
      return hn::Mul(hn::Mul(gate.value, up.value), SplatFloat(weight));
    });
  }

  // Each column of the result is worked out by itself, from its pair's gate, up and gradient.
  template <bool kOss>
  void GateBackward(int row, float weight, Value* to) {
    const Value* values = RowOf(Part::kValues, row);
    const Value* pairs = RowOf(Part::kActivationInput, row);
    const int64_t half = plan_.cols() / 2;
    const Value* x = kOss ? Gather(values, staged_[0], [](int64_t col) { return col / 2; })
                          : Join(values, values, half, staged_[0]);
    const Value* gates = kOss ? Gather(pairs, staged_[1], [](int64_t col) { return col & ~1; })
                              : Join(pairs, pairs, half, staged_[1]);
    const Value* ups = kOss ? Gather(pairs, staged_[2], [](int64_t col) { return col | 1; })
                            : Join(pairs + half, pairs + half, half, staged_[2]);
    const ActivationFormula formula = FormulaOf(fusion_.activation);
    const Ints gates_until = Splat(half - tile_.first_col);
    HWY_ALIGN_MAX float terms[kTileCols];
    const Value* upcoming = pairs + tile_.first_col + ToNext(Part::kActivationInput, row);
    Store(to, upcoming, [&](int i) HWY_ATTR {
      const Ints cols = hn::Iota(IntTag(), i);
      const auto is_gate = hn::RebindMask(
          FloatTag(), kOss ? hn::Eq(hn::And(cols, Splat(1)), Splat(0)) : hn::Lt(cols, gates_until));
      const auto [gate, up] =
          FactorsOf<kOss>(formula, LoadFloats<kType>(gates + i), LoadFloats<kType>(ups + i));
      const Floats gradient = LoadFloats<kType>(x + i);
      const Floats term = hn::Mul(hn::Mul(gate.value, up.value), gradient);
      hn::Store(hn::IfThenElseZero(is_gate, term), FloatTag(), terms + i);
      const Floats slope =
          hn::IfThenElse(is_gate, hn::Mul(gate.slope, up.value), hn::Mul(gate.value, up.slope));
      return hn::Mul(slope, hn::Mul(gradient, SplatFloat(weight)));
    });
    if (fusion_.row_weights) StoreGradientSums(row, terms);
  }

  void StoreGradientSums(int row, const float* terms) const {
    float* sums = GradientSumsOf(plan_, buffers_) + tile_.RowInTensor(row);
    for (int first = 0; first < tile_.cols; first += kGradientRunCols) {
      Floats sum = hn::Zero(FloatTag());
      for (int i = first; i < std::min(first + kGradientRunCols, tile_.cols); i += kFloatLanes) {
        sum = hn::Add(sum, hn::Load(FloatTag(), terms + i));
      }
      sums[(tile_.first_col + first) / kGradientRunCols * plan_.rows()] =
          hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  const Fusion fusion_;
  const Value* results_;
  HWY_ALIGN_MAX float sums_[kTileCols] = {};
  Value staged_[3][kTileCols] = {};
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
