// From part of a row to its scales and codes, in one direction.

// Highway includes this once for each instruction set.
#if defined(MXQ_RUN_QUANTIZER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXQ_RUN_QUANTIZER_INL_H
#undef MXQ_RUN_QUANTIZER_INL_H
#else
#define MXQ_RUN_QUANTIZER_INL_H
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <numeric>

#include "mxq/kernels/cpu/encode-inl.h"
#include "mxq/kernels/cpu/maxima-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Up to kTileCols values of one row.
template <typename Value>
struct Run {
  const Value* values = nullptr;
  int count = 0;
  KeyRow keys;
};

// Where a run's codes go, and the memory to fetch meanwhile because it will be wanted soon.
template <typename Value>
struct Destination {
  uint8_t* codes;
  const uint8_t* upcoming_codes;
  const Value* upcoming_values;
};

// It keeps the statistics of its direction. `Meter` is an ErrorMeter or a NoMeter.
template <Dtype kType, typename Meter>
class RunQuantizer {
 public:
  using Value = Stored<kType>;

  explicit RunQuantizer(const QuantizeSpec& spec)
      : formula_(FormulaOf(spec.rule, FormatOf(spec.encoding.element))),
        format_(FormatOf(spec.encoding.element)) {
    uint8_t every_scale[256];
    std::iota(every_scale, std::end(every_scale), 0);
    Tabulate(every_scale, std::size(every_scale), table_);
  }

  DirectionStatistics statistics() const {
    DirectionStatistics statistics = sums_.statistics();
    statistics.nonfinite_blocks = nonfinite_blocks_;
    return statistics;
  }

  void ChooseScales(const BlockMaxima& maxima, int count, uint8_t* scales) const {
    maxima.ChooseScales(formula_, count, scales);
  }

  void Rowwise(const Run<Value>& run, const uint8_t* scales, const Destination<Value>& to) {
    CountNonfinite(scales, CeilDiv(run.count, kBlockSize));
    Encode(run, to, [&table = table_, scales](size_t col) HWY_ATTR {
      return OneScale{table, scales[col / kBlockSize]};
    });
  }

  void ChooseScales(const ColumnMaxima& maxima, int count, uint8_t* scales,
                    ScaleTable<kTileCols>& columns) {
    maxima.ChooseScales(formula_, count, scales);
    Tabulate(scales, count, columns);
    CountNonfinite(scales, count);
  }

  void Colwise(const Run<Value>& run, const ScaleTable<kTileCols>& columns,
               const Destination<Value>& to) {
    Encode(run, to,
           [&columns](int64_t col) HWY_ATTR { return ColumnScales<kTileCols>{columns, col}; });
  }

 private:
  template <int kSize>
  void Tabulate(const uint8_t* scales, int count, ScaleTable<kSize>& table) const {
    TabulateEncoding(format_, scales, count, table);
    Meter::Tabulate(format_, scales, count, table);
  }

  void CountNonfinite(const uint8_t* scales, int count) {
    if (count <= 0 || std::memchr(scales, kNanScale, count) == nullptr) return;
    nonfinite_blocks_ += std::count(scales, scales + count, kNanScale);
  }

  // The loop reads only locals. A store of bytes would force members to be loaded again.
  template <typename ScalesAt>
  HWY_NOINLINE void Encode(const Run<Value>& run, const Destination<Value>& to,
                           const ScalesAt scales_at) {
    const Encoder<kType> encoder(format_);
    const Value* const upcoming_values = to.upcoming_values;
    const uint8_t* const upcoming_codes = to.upcoming_codes;
    Meter meter(format_, sums_);
    MapBlocks(run.values, run.count, to.codes,
              [&](const Value* in, uint8_t* out, int64_t col) HWY_ATTR {
                PrefetchBlock(upcoming_values + col);
                PrefetchBlock(upcoming_codes + col);
                const auto scales = scales_at(col);
                encoder.Encode(in, run.keys, col, scales, out);
                meter.template Measure<kType>(in, run.keys.magnitudes(col), scales, out);
              });
    meter.Finish();
  }

  const ScaleFormula formula_;
  const ElementFormat format_;
  EveryScale table_;
  typename Meter::Sums sums_{format_};
  uint64_t nonfinite_blocks_ = 0;
};

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
