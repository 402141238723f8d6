#include <algorithm>
#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/tile_codes.h"
#include "mxq/kernels/cpu/tile_scales.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/quantize.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/error_meter-inl.h"
#include "mxq/kernels/cpu/fusion-inl.h"
#include "mxq/kernels/cpu/run_quantizer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

template <Dtype kType, typename Meter>
Statistics QuantizeWork(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  const auto* values = static_cast<const Stored<kType>*>(buffers.inputs[Part::kValues]);
  auto* codes = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseData]);
  auto* scales = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseScales]);
  const int64_t stride = buffers.RowStride(plan, Part::kValues);
  const int64_t values_end = (plan.rows() - 1) * stride + plan.cols();
  const int64_t codes_end = plan.rows() * plan.cols();
  // The next run follows this one, unless a row is one run and has a gap after it.
  const int64_t next = stride != plan.cols() && plan.cols() <= kTileCols ? stride : kTileCols;
  const ElementFormat format = FormatOf(plan.encoding().element);
  RunQuantizer<kType, Meter> quantizer(plan.spec());
  Run<Stored<kType>> run;
  BlockMaxima maxima;
  blocks.ForEachRun(plan, buffers, [&](const BlockRun& at) HWY_ATTR {
    const auto ahead = [&](int64_t first, int64_t step, int64_t end) {
      return std::min(first + kRowsAhead * step, end - at.values);
    };
    const Destination<Stored<kType>> to = {
        .codes = codes + at.first_value,
        .upcoming_codes = codes + ahead(at.first_value, kTileCols, codes_end),
        .upcoming_values = values + ahead(at.first_input, next, values_end)};
    run.values = values + at.first_input;
    run.count = at.values;
    run.keys.template Load<kType>(run.values, to.upcoming_values, at.values, format, maxima);
    uint8_t run_scales[kTileCols / kBlockSize];
    quantizer.ChooseScales(maxima, at.values, run_scales);
    quantizer.Rowwise(run, run_scales, to);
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
      transposed_.StoreTransposed(tile_, Output(Part::kColwiseData), plan_.rows());
    }
    fuser_.StoreSums();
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
    run.keys.template Load<kType>(run.values, Upcoming(tile_.Ahead(row)), run.count,
                                  FormatOf(plan_.encoding().element), maxima...);
  }

  template <typename... Maxima>
  void QuantizeRow(int row, int slot, Maxima&... column_maxima) {
    Load(row, slot, block_maxima_, column_maxima...);
    rowwise_.ChooseScales(block_maxima_, tile_.cols, scales_.of_rows[row]);
    rowwise_.Rowwise(strip_[slot], scales_.of_rows[row], To(Part::kRowwiseData, row, kRowsAhead));
  }

  // A strip's second passes read no values, so they fetch those of the next strip.
  void QuantizeRowsAsColumns(int top, int bottom) {
    for (int row = top; row < bottom; ++row) {
      for (int col = 0; col < tile_.cols; col += kBlockSize) {
        scales_.of_rows[row][col / kBlockSize] = scales_.of_strips[top / kBlockSize][col];
      }
      rowwise_.Rowwise(strip_[row - top], scales_.of_rows[row],
                       To(Part::kRowwiseData, row, kBlockSize));
    }
  }

  void QuantizeColumns(int top, int bottom) {
    for (int row = top; row < bottom; ++row) {
      colwise_.Colwise(strip_[row - top], columns_, To(Part::kColwiseData, row, kBlockSize));
    }
  }

  Destination<Value> To(Part data, int row, int values_ahead) {
    return {Codes(data, row), Codes(data, tile_.Ahead(row)),
            Upcoming(tile_.Ahead(row, values_ahead))};
  }

  uint8_t* Output(Part data) const { return static_cast<uint8_t*>(buffers_.outputs[data]); }

  uint8_t* Codes(Part data, int row) {
    const bool is_transposed = data == Part::kColwiseData && plan_.encoding().transpose_colwise;
    return is_transposed ? transposed_.row(row) : Output(data) + tile_.IndexOf(row, plan_.cols());
  }

  // A gated activation's values have other columns than the result, so it gets its own row again.
  const Value* Upcoming(int row) const {
    if (IsGated(plan_.spec().fusion.activation)) return activated_[0];
    return tile_.InputRow<Value>(plan_, buffers_, Part::kValues, row) + tile_.first_col;
  }

  Run<Value> strip_[kBlockSize];
  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  RowFuser<kType> fuser_;
  RunQuantizer<kType, Meter> rowwise_;
  RunQuantizer<kType, Meter> colwise_;
  BlockMaxima block_maxima_;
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
