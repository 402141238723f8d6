#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "hwy/cache_control.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/tile_codes.h"
#include "mxq/kernels/cpu/tile_scales.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/quantize.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/encode-inl.h"
#include "mxq/kernels/cpu/error_meter-inl.h"
#include "mxq/kernels/cpu/fusion-inl.h"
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

// Quantizes runs in one direction, and keeps its statistics.
template <Dtype kType, typename Meter>
class RunQuantizer {
 public:
  using Value = Stored<kType>;

  explicit RunQuantizer(const QuantizeSpec& spec)
      : formula_(FormulaOf(spec.rule, spec.encoding.element)),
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

  void ChooseScales(BlockMaxima& maxima, int count, uint8_t* scales) const {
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
  HWY_NOINLINE void Encode(const Run<Value>& run, const Destination<Value> to,
                           const ScalesAt scales_at) {
    const Encoder<kType> encoder(format_);
    Meter meter(format_, sums_);
    MapBlocks(run.values, run.count, to.codes,
              [&](const Value* in, uint8_t* out, int64_t col) HWY_ATTR {
                for (int i = 0; i < kBlockSize; i += 64 / sizeof(Value)) {
                  hwy::Prefetch(to.upcoming_values + col + i);
                }
                hwy::Prefetch(to.upcoming_codes + col);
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
  const ElementFormat format = FormatOf(plan.encoding().element);
  const int64_t codes_end = plan.rows() * plan.cols();
  Run<Stored<kType>> run;
  BlockMaxima maxima;
  blocks.ForEachRun(plan, buffers, [&](const BlockRun& at) HWY_ATTR {
    run.values = values + at.first_input;
    run.count = at.values;
    run.keys.template Load<kType>(run.values, at.values, format, maxima);
    uint8_t run_scales[kTileCols / kBlockSize];
    quantizer.ChooseScales(maxima, at.values, run_scales);
    quantizer.Rowwise(run, run_scales,
                      {codes + at.first_value,
                       codes + std::min(at.first_value + kTileCols, codes_end - at.values),
                       values + std::min(at.first_input + ahead, end - at.values)});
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
    if (plan_.encoding().transpose_colwise) {
      transposed_.StoreTransposed(
          tile_, static_cast<uint8_t*>(buffers_.outputs[Part::kColwiseData]), plan_.rows());
    }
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
    if (!HasColwise(direction) && !is_square) {
      for (int row = top; row < bottom; ++row) QuantizeRow(row, /*slot=*/0);
      return;
    }
    ColumnMaxima maxima;
    for (int row = top; row < bottom; ++row) {
      if (HasRowwise(direction) && !is_square) {
        QuantizeRow(row, row - top, maxima);
      } else {
        Load(row, row - top, maxima);
      }
    }
    if (is_square) maxima.SpreadOverSquares(tile_.cols);
    colwise_.ChooseScales(maxima, tile_.cols, scales_.of_strips[top / kBlockSize], columns_);
    if (is_square && HasRowwise(direction)) QuantizeRowsAsColumns(top, bottom);
    if (HasColwise(direction)) QuantizeColumns(top, bottom);
  }

  template <typename... Maxima>
  HWY_NOINLINE void Load(int row, int slot, Maxima&... maxima) {
    Run<Value>& run = strip_[slot];
    run.values = fuser_.Fuse(row, activated_[slot]);
    run.count = tile_.cols;
    run.keys.template Load<kType>(run.values, run.count, FormatOf(plan_.encoding().element),
                                  maxima...);
  }

  template <typename... Maxima>
  void QuantizeRow(int row, int slot, Maxima&... of_columns) {
    BlockMaxima of_blocks;
    Load(row, slot, of_blocks, of_columns...);
    rowwise_.ChooseScales(of_blocks, tile_.cols, scales_.of_rows[row]);
    rowwise_.Rowwise(strip_[slot], scales_.of_rows[row], To(Part::kRowwiseData, row, row + 1));
  }

  void QuantizeRowsAsColumns(int top, int bottom) {
    for (int row = top; row < bottom; ++row) {
      for (int col = 0; col < tile_.cols; col += kBlockSize) {
        scales_.of_rows[row][col / kBlockSize] = scales_.of_strips[top / kBlockSize][col];
      }
      rowwise_.Rowwise(strip_[row - top], scales_.of_rows[row],
                       To(Part::kRowwiseData, row, row + kBlockSize));
    }
  }

  void QuantizeColumns(int top, int bottom) {
    for (int row = top; row < bottom; ++row) {
      colwise_.Colwise(strip_[row - top], columns_, To(Part::kColwiseData, row, row + kBlockSize));
    }
  }

  Destination<Value> To(Part data, int row, int upcoming_row) {
    return {Codes(data, row), Codes(data, std::min(row + 1, tile_.rows - 1)),
            Upcoming(upcoming_row)};
  }

  uint8_t* Codes(Part data, int row) {
    if (data == Part::kColwiseData && plan_.encoding().transpose_colwise)
      return transposed_.row(row);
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
  TileCodes transposed_;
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
