#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/format/scale_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/quantize.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/encode-inl.h"
#include "mxq/kernels/cpu/error_meter-inl.h"
#include "mxq/kernels/cpu/fusion-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// Up to kTileCols values of one row.
template <typename Value>
struct Run {
  const Value* values = nullptr;
  int count = 0;
  // Values that will be wanted soon. Keys are loaded in a burst, so these are fetched meanwhile.
  const Value* upcoming = nullptr;
  KeyRow keys;
};

// Quantizes runs in one direction, and keeps its statistics.
template <Dtype kType, typename Meter>
class RunQuantizer {
 public:
  using Value = Stored<kType>;

  explicit RunQuantizer(const QuantizeSpec& spec)
      : formula_(FormulaOf(spec.rule, spec.encoding.element)),
        format_(FormatOf(spec.encoding.element)) {
    for (int scale = 0; scale < 256; scale += kFloatLanes) {
      TabulateEncoding(format_, hn::Iota(IntTag(), scale), scale, table_);
    }
  }

  DirectionStatistics statistics() const {
    DirectionStatistics statistics = sums_.statistics();
    statistics.nonfinite_blocks = nonfinite_blocks_;
    return statistics;
  }

  void Rowwise(const Run<Value>& run, uint8_t* codes, uint8_t (&scales)[KeyRow::kBlocks]) {
    run.keys.RowwiseScales(formula_, run.count, scales);
    CountNonfinite(scales, CeilDiv(run.count, kBlockSize));
    Encode(run, codes, [&table = table_, &scales](size_t col) HWY_ATTR {
      return OneScale{table, scales[col / kBlockSize]};
    });
  }

  // From the largest key of each column, in whole blocks with zeros past `count`.
  void ChooseScales(const int16_t* largest, int count, uint8_t* scales,
                    ScaleTable<kTileCols>& columns) {
    const ScaleFormula formula = formula_;
    const ElementFormat format = format_;
    for (int col = 0; col < RoundUp(count, kBlockSize); col += kFloatLanes) {
      const Ints chosen = ScalesOf(formula, LoadInts(largest + col));
      StoreInts(chosen, scales + col);
      TabulateEncoding(format, chosen, col, columns);
    }
    CountNonfinite(scales, count);
  }

  void Colwise(const Run<Value>& run, const ScaleTable<kTileCols>& columns, uint8_t* codes) {
    Encode(run, codes,
           [&columns](int64_t col) HWY_ATTR { return ColumnScales<kTileCols>{columns, col}; });
  }

 private:
  void CountNonfinite(const uint8_t* scales, int count) {
    if (count <= 0 || std::memchr(scales, kNanScale, count) == nullptr) return;
    nonfinite_blocks_ += std::count(scales, scales + count, kNanScale);
  }

  // The loop reads only locals. A store of bytes would force members to be loaded again.
  template <typename ScalesAt>
  void Encode(const Run<Value>& run, uint8_t* codes, const ScalesAt scales_at) {
    const Encoder<kType> encoder(format_);
    const Value* const upcoming = run.upcoming;
    Meter meter(format_, sums_);
    MapBlocks(run.values, run.count, codes,
              [&](const Value* in, uint8_t* out, int64_t col) HWY_ATTR {
                for (int i = 0; i < kBlockSize; i += 64 / sizeof(Value)) {
                  hwy::Prefetch(upcoming + col + i);
                }
                const auto scales = scales_at(col);
                encoder.Encode(in, run.keys.at(col), scales, out);
                meter.template Measure<kType>(in, run.keys.at(col), scales, out);
              });
    meter.Finish();
  }

  const ScaleFormula formula_;
  const ElementFormat format_;
  EveryScale table_;
  typename Meter::Sums sums_{format_};
  uint64_t nonfinite_blocks_ = 0;
};

template <Dtype kType, typename Meter>
Statistics QuantizeWork(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  const auto* values = static_cast<const Stored<kType>*>(buffers.inputs[Part::kValues]);
  auto* codes = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseData]);
  auto* scales = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseScales]);
  const int64_t stride = buffers.RowStride(plan, Part::kValues);
  const int64_t end = (plan.rows() - 1) * stride + plan.cols();
  // The next run follows this one, unless a row is one run and has a gap after it.
  const int64_t ahead = stride != plan.cols() && plan.cols() <= kTileCols ? stride : kTileCols;
  RunQuantizer<kType, Meter> quantizer(plan.spec());
  Run<Stored<kType>> run;
  blocks.ForEachRun(plan, buffers, [&](const BlockRun& at) HWY_ATTR {
    run.values = values + at.first_input;
    run.count = at.values;
    run.upcoming = values + std::min(at.first_input + ahead, end - at.values);
    run.keys.template Load<kType>(run.values, at.values);
    uint8_t run_scales[KeyRow::kBlocks];
    quantizer.Rowwise(run, codes + at.first_value, run_scales);
    std::copy_n(run_scales, CeilDiv(at.values, kBlockSize), scales + at.first_block);
  });
  return {.rowwise = quantizer.statistics()};
}

// Writes `scales[i]` to `to[offset_of(i)]`. Every layout spaces each `kEven` of them evenly.
template <int kEven, typename OffsetOf>
void Scatter(const uint8_t* scales, int count, uint8_t* to, const OffsetOf offset_of) {
  const int64_t step = offset_of(1) - offset_of(0);
  int i = 0;
  for (; i + kEven <= count; i += kEven) {
    uint8_t* run = to + offset_of(i);
    for (int j = 0; j < kEven; ++j) run[j * step] = scales[i + j];
  }
  for (; i < count; ++i) to[offset_of(i)] = scales[i];
}

// Works through a tile in strips of 32 rows. A strip is read from memory once; the colwise codes
// come from its keys, which are still in the cache.
template <Dtype kType, typename Meter>
class TileQuantizer {
 public:
  TileQuantizer(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan), buffers_(buffers), tile_(tile), rowwise_(plan.spec()), colwise_(plan.spec()) {}

  Statistics Quantize() {
    const Direction direction = plan_.encoding().direction;
    for (int strip = 0; strip < kTileStrips; ++strip) {
      int16_t largest[kTileCols] = {};
      for (int row = strip * kBlockSize; row < (strip + 1) * kBlockSize; ++row) {
        // Only colwise output comes back to a row.
        Run<Value>& run = strip_[HasColwise(direction) ? row % kBlockSize : 0];
        LoadRow(row, run);
        if (HasRowwise(direction)) QuantizeRow(row, run);
        if (HasColwise(direction)) run.keys.Raise(run.count, largest);
      }
      if (HasColwise(direction)) QuantizeColumns(strip, largest);
    }
    if (plan_.spec().fusion.dbias) StoreBandSums();
    return {.rowwise = rowwise_.statistics(), .colwise = colwise_.statistics()};
  }

 private:
  using Value = Stored<kType>;

  int64_t IndexOf(int row) const { return tile_.IndexOf(row, plan_.cols()); }
  ScaleLayout layout() const { return plan_.encoding().scale_layout; }
  uint8_t* Output(Part part) const { return static_cast<uint8_t*>(buffers_.outputs[part]); }
  const Value* Input(Part part, int row) const {
    return static_cast<const Value*>(buffers_.inputs[part]) +
           tile_.IndexOf(row, buffers_.RowStride(plan_, part));
  }

  // Past the tile's last row, `run` is empty.
  void LoadRow(int row, Run<Value>& run) {
    run.count = row < tile_.rows ? tile_.cols : 0;
    if (run.count == 0) return;
    const Fusion& fusion = plan_.spec().fusion;
    run.values = Input(Part::kValues, row);
    if (fusion != Fusion{}) {
      const Value* second = fusion.backward ? Input(Part::kActivationInput, row) : nullptr;
      run.values = FuseRow<kType>(fusion, run.values, second, run.count, sums_,
                                  activated_[row % kBlockSize]);
    }
    run.upcoming = Upcoming(row + 1);
    run.keys.template Load<kType>(run.values, run.count);
  }

  const Value* Upcoming(int row) const {
    return Input(Part::kValues, std::min(row, tile_.rows - 1));
  }

  void QuantizeRow(int row, const Run<Value>& run) {
    const ScaleGrid grid = ScaleGrid::Rowwise(layout(), tile_.group.rows, plan_.cols());
    if (tile_.first_row + row >= grid.lines()) return;
    uint8_t scales[KeyRow::kBlocks] = {};
    if (run.count > 0) rowwise_.Rowwise(run, Output(Part::kRowwiseData) + IndexOf(row), scales);
    uint8_t* line = Output(Part::kRowwiseScales) +
                    tile_.group.RowwiseScalesOffset(layout(), plan_.cols()) +
                    grid.LineOffset(tile_.first_row + row);
    const int64_t first = tile_.first_col / kBlockSize;
    const int64_t count = std::min(grid.blocks() - first, std::ssize(scales));
    Scatter<4>(scales, count, line, [=](int k) { return grid.BlockOffset(first + k); });
  }

  void QuantizeColumns(int strip, const int16_t* largest) {
    const ScaleGrid grid = ScaleGrid::Colwise(layout(), tile_.group.rows, plan_.cols());
    const int64_t block = tile_.first_row / kBlockSize + strip;
    if (block >= grid.blocks()) return;
    uint8_t scales[kTileCols] = {};
    if (strip * kBlockSize < tile_.rows) {
      colwise_.ChooseScales(largest, tile_.cols, scales, columns_);
    }
    for (int row = strip * kBlockSize; row < std::min(tile_.rows, (strip + 1) * kBlockSize);
         ++row) {
      Run<Value>& run = strip_[row % kBlockSize];
      run.upcoming = Upcoming(row + kBlockSize);
      colwise_.Colwise(run, columns_, Output(Part::kColwiseData) + IndexOf(row));
    }
    uint8_t* blocks = Output(Part::kColwiseScales) +
                      tile_.group.ColwiseScalesOffset(layout(), plan_.cols()) +
                      grid.BlockOffset(block);
    const int64_t first = tile_.first_col;
    const int64_t count = std::min(grid.lines() - first, std::ssize(scales));
    Scatter<16>(scales, count, blocks, [=](int col) { return grid.LineOffset(first + col); });
  }

  void StoreBandSums() const {
    auto* band_sums = static_cast<float*>(buffers_.workspace);
    std::copy_n(sums_, tile_.cols, band_sums + tile_.band * plan_.cols() + tile_.first_col);
  }

  Run<Value> strip_[kBlockSize];
  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  RunQuantizer<kType, Meter> rowwise_;
  RunQuantizer<kType, Meter> colwise_;
  float sums_[kTileCols] = {};
  ScaleTable<kTileCols> columns_;
  Value activated_[kBlockSize][kTileCols];
};

template <Dtype kType, typename Meter>
Statistics QuantizeWork(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return TileQuantizer<kType, Meter>(plan, buffers, tile).Quantize();
}

template <typename Work>
Statistics QuantizeAnyType(const Plan& plan, const Buffers& buffers, const Work& work) {
  return Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    return plan.spec().report_errors ? QuantizeWork<type(), ErrorMeter>(plan, buffers, work)
                                     : QuantizeWork<type(), NoMeter>(plan, buffers, work);
  });
}

Statistics QuantizeBlocks(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  return QuantizeAnyType(plan, buffers, blocks);
}

Statistics QuantizeTile(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return QuantizeAnyType(plan, buffers, tile);
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(QuantizeBlocks);
HWY_EXPORT(QuantizeTile);

Statistics Quantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  return HWY_DYNAMIC_DISPATCH(QuantizeBlocks)(plan, buffers, blocks);
}

Statistics Quantize(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(QuantizeTile)(plan, buffers, tile);
}

}  // namespace mxq::cpu
#endif
