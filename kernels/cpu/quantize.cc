#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "hwy/cache_control.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/tile_scales.h"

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

  void ChooseScales(const Run<Value>& run, uint8_t (&scales)[KeyRow::kBlocks]) const {
    run.keys.RowwiseScales(formula_, run.count, scales);
  }

  void Rowwise(const Run<Value>& run, const uint8_t (&scales)[KeyRow::kBlocks], uint8_t* codes) {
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
    quantizer.ChooseScales(run, run_scales);
    quantizer.Rowwise(run, run_scales, codes + at.first_value);
    std::copy_n(run_scales, CeilDiv(at.values, kBlockSize), scales + at.first_block);
  });
  return {.rowwise = quantizer.statistics()};
}

// Works through a tile in strips of 32 rows. A strip is read from memory once; the colwise codes
// come from its keys, which are still in the cache.
template <Dtype kType, typename Meter>
class TileQuantizer {
 public:
  TileQuantizer(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan),
        buffers_(buffers),
        tile_(tile),
        fuser_(plan, buffers, tile),
        rowwise_(plan.spec()),
        colwise_(plan.spec()) {}

  Statistics Quantize() {
    for (int top = 0; top < tile_.rows; top += kBlockSize) {
      QuantizeStrip(top, std::min(top + kBlockSize, tile_.rows));
    }
    scales_.Store(plan_, buffers_, tile_);
    if (plan_.spec().fusion.dbias) {
      std::copy_n(
          fuser_.column_sums(), tile_.cols,
          static_cast<float*>(buffers_.workspace) + tile_.band * plan_.cols() + tile_.first_col);
    }
    const bool has_colwise = HasColwise(plan_.encoding().direction);
    return {rowwise_.statistics(), has_colwise ? colwise_.statistics() : DirectionStatistics()};
  }

 private:
  using Value = Stored<kType>;

  void QuantizeStrip(int top, int bottom) {
    const Direction direction = plan_.encoding().direction;
    const bool is_square = plan_.spec().block == ScaleBlock::k32x32;
    const bool comes_back = HasColwise(direction) || is_square;
    int16_t largest[kTileCols] = {};
    for (int row = top; row < bottom; ++row) {
      const int slot = comes_back ? row - top : 0;
      Run<Value>& run = strip_[slot];
      run.values = fuser_.Fuse(row, activated_[slot]);
      run.count = tile_.cols;
      run.upcoming = Upcoming(row + 1);
      run.keys.template Load<kType>(run.values, run.count);
      if (comes_back) run.keys.Raise(run.count, largest);
      if (!HasRowwise(direction) || is_square) continue;
      rowwise_.ChooseScales(run, scales_.of_rows[row]);
      rowwise_.Rowwise(run, scales_.of_rows[row], Output(Part::kRowwiseData, row));
    }
    if (!comes_back) return;
    if (is_square) SpreadOverSquares(largest);
    colwise_.ChooseScales(largest, tile_.cols, scales_.of_strips[top / kBlockSize], columns_);
    if (is_square && HasRowwise(direction)) QuantizeRowsAsColumns(top, bottom);
    if (HasColwise(direction)) QuantizeColumns(top, bottom);
  }

  void SpreadOverSquares(int16_t* largest) const {
    for (int col = 0; col < tile_.cols; col += kBlockSize) {
      const std::span square(largest + col, std::min(kBlockSize, tile_.cols - col));
      std::ranges::fill(square, std::ranges::max(square));
    }
  }

  void QuantizeRowsAsColumns(int top, int bottom) {
    for (int row = top; row < bottom; ++row) {
      for (int col = 0; col < tile_.cols; col += kBlockSize) {
        scales_.of_rows[row][col / kBlockSize] = scales_.of_strips[top / kBlockSize][col];
      }
      rowwise_.Rowwise(strip_[row - top], scales_.of_rows[row], Output(Part::kRowwiseData, row));
    }
  }

  void QuantizeColumns(int top, int bottom) {
    const bool transposes = plan_.encoding().transpose_colwise;
    for (int row = top; row < bottom; ++row) {
      Run<Value>& run = strip_[row - top];
      run.upcoming = Upcoming(row + kBlockSize);
      colwise_.Colwise(
          run, columns_,
          transposes ? codes_ + (row - top) * kStripStride : Output(Part::kColwiseData, row));
    }
    if (!transposes) return;
    auto* data = static_cast<uint8_t*>(buffers_.outputs[Part::kColwiseData]);
    Transpose(codes_, kStripStride, bottom - top, tile_.cols,
              data + tile_.first_col * plan_.rows() + tile_.RowInTensor(top), plan_.rows());
  }

  uint8_t* Output(Part data, int row) const {
    return static_cast<uint8_t*>(buffers_.outputs[data]) + tile_.IndexOf(row, plan_.cols());
  }

  // A gated activation's values have other columns than the result, so it gets its own row again.
  const Value* Upcoming(int row) const {
    if (IsGated(plan_.spec().fusion.activation)) return activated_[0];
    return static_cast<const Value*>(buffers_.inputs[Part::kValues]) +
           tile_.IndexOf(std::min(row, tile_.rows - 1), buffers_.RowStride(plan_, Part::kValues));
  }

  Run<Value> strip_[kBlockSize];
  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  RowFuser<kType> fuser_;
  RunQuantizer<kType, Meter> rowwise_;
  RunQuantizer<kType, Meter> colwise_;
  TileScales scales_;
  ScaleTable<kTileCols> columns_;
  Value activated_[kBlockSize][kTileCols];
  uint8_t codes_[kBlockSize * kStripStride];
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
