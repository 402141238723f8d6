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
#include "mxq/kernels/cpu/gated-inl.h"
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
        results_(TableOf<kType>(fusion_)),
        gater_(plan, buffers, tile) {}

  // Gives the tile's part of a row, ready to be quantized: in the input, or else in `scratch`.
  const Value* Fuse(int row, Value* scratch) {
    const Value* values = RowOf(Part::kValues, row);
    if (fusion_.activation == Activation::kNone) {
      if (fusion_.dbias) AddToSums(Padded(values, staged_[0]));
      return values;
    }
    if (IsGated(fusion_.activation)) {
      Gate(row, scratch);
    } else if (results_ != nullptr) {
      LookUp(row, scratch);
    } else if (const ActivationFormula formula = FormulaOf(fusion_.activation); formula.logistic) {
      Activate(row, scratch, [formula](Floats x) HWY_ATTR { return Logistic(formula, x); });
    } else {
      Activate(row, scratch, [formula](Floats x) HWY_ATTR { return Rectified(formula, x); });
    }
    return scratch;
  }

  // After the last row. These are sums of results that were not yet rounded.
  void StoreSums() const {
    if (fusion_.backward && fusion_.row_weights) gater_.StoreGradientSums();
    if (!fusion_.dbias) return;
    auto* band_sums = static_cast<float*>(buffers_.workspace) + tile_.band * plan_.cols();
    std::copy_n(sums_, tile_.cols, band_sums + tile_.first_col);
  }

 private:
  // The tile's part of a row of an input.
  const Value* RowOf(Part part, int row) const {
    return tile_.InputRow<Value>(plan_, buffers_, part, row) + tile_.first_col;
  }

  // The tile's width of `values`, in whole blocks. `stage` is zero past that width.
  const Value* Padded(const Value* values, Value* stage) const {
    if (tile_.cols % kBlockSize == 0) return values;
    std::copy_n(values, tile_.cols, stage);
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

  // The gater fetches its own inputs.
  void Gate(int row, Value* to) {
    const float* results = gater_.Gate(row);
    Store(to, /*upcoming=*/to,
          [results](int i) HWY_ATTR { return hn::Load(FloatTag(), results + i); });
  }

  void LookUp(int row, Value* to) {
    if constexpr (sizeof(Value) == 2) {
      const Value* from = RowOf(Part::kValues, row);
      const Value* upcoming = RowOf(Part::kValues, tile_.Ahead(row));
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
    const Value* upcoming = RowOf(last, tile_.Ahead(row));
    const Value* a = Padded(RowOf(last, row), staged_[0]);
    if (!fusion_.backward) {
      return Store(to, upcoming, [=](int i) HWY_ATTR {
        const Floats x = LoadFloats<kType>(a + i);
        return NanUnlessFinite(x, function(x).value);
      });
    }
    const Value* values = Padded(RowOf(Part::kValues, row), staged_[1]);
    Store(to, upcoming, [=](int i) HWY_ATTR {
      const Floats x = LoadFloats<kType>(values + i);
      return NanUnlessFinite(x, hn::Mul(x, function(LoadFloats<kType>(a + i)).slope));
    });
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  const Fusion fusion_;
  const Value* results_;
  RowGater<kType> gater_;
  HWY_ALIGN_MAX float sums_[kTileCols] = {};
  Value staged_[2][kTileCols] = {};
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
