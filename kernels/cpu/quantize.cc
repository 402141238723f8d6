#include <algorithm>
#include <cstdint>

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

// Quantizes stretches of a row, and keeps the statistics of one direction. The loops work on local
// copies of members, which a store of bytes would otherwise force back to memory.
template <DType kType, typename Meter>
class RowQuantizer {
 public:
  using Value = Stored<kType>;

  explicit RowQuantizer(const QuantizeSpec& spec)
      : formula_(FormulaOf(spec.rule, spec.encoding.element)),
        format_(FormatOf(spec.encoding.element)),
        table_(ScalesOf(spec.encoding.element)) {}

  const DirectionStatistics& statistics() const { return statistics_; }

  void Rowwise(const Value* values, int64_t count, uint8_t* codes, uint8_t* scales) {
    const Encoder<kType> encoder(format_);
    const ScaleFormula formula = formula_;
    const EveryScale& table = table_;
    Meter meter(format_);
    MapBlocks(values, count, codes, [&](const Value* in, uint8_t* out, int64_t col) HWY_ATTR {
      const OneScale scale = {table, ScaleOfKey(formula, LargestKey<kType>(in))};
      scales[col / kBlockSize] = scale.scale;
      encoder.Encode(in, scale, out);
      meter.template Measure<kType>(in, scale, out);
    });
    meter.AddTo(statistics_);
    statistics_.nonfinite_blocks +=
        std::count(scales, scales + CeilDiv(count, kBlockSize), kNanScale);
  }

  // Colwise, step 1: show each row of the strip. `largest` has an entry for each column.
  static void RaiseMaxima(const Value* values, int64_t count, int16_t* largest) {
    MapBlocks(values, count, largest, [](const Value* in, int16_t* out, int64_t) HWY_ATTR {
      for (int i = 0; i < kBlockSize; i += kKeyLanes) {
        const Keys before = hn::LoadU(KeyTag(), out + i);
        hn::StoreU(hn::Max(before, LoadMagnitudes<kType>(in + i)), KeyTag(), out + i);
      }
    });
  }

  // Step 2, for kTileCols columns, of which those past `count` hold zeros.
  void ChooseScales(const int16_t* largest, int64_t count, uint8_t* scales,
                    ScaleTable<kTileCols>& columns) {
    const ScaleFormula formula = formula_;
    for (int col = 0; col < kTileCols; ++col) scales[col] = ScaleOfKey(formula, largest[col]);
    for (int col = 0; col < RoundUp(count, kBlockSize); ++col)
      columns.Copy(col, table_, scales[col]);
    statistics_.nonfinite_blocks += std::count(scales, scales + count, kNanScale);
  }

  // Step 3, for each row again.
  void Colwise(const Value* values, int64_t count, const ScaleTable<kTileCols>& columns,
               uint8_t* codes) {
    const Encoder<kType> encoder(format_);
    Meter meter(format_);
    MapBlocks(values, count, codes, [&](const Value* in, uint8_t* out, int64_t col) HWY_ATTR {
      const ColumnScales<kTileCols> scales = {columns, col};
      encoder.Encode(in, scales, out);
      meter.template Measure<kType>(in, scales, out);
    });
    meter.AddTo(statistics_);
  }

 private:
  const ScaleFormula formula_;
  const ElementFormat format_;
  const EveryScale& table_;
  DirectionStatistics statistics_;
};

template <DType kType, typename Meter>
Statistics QuantizeWork(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  const auto* values = static_cast<const Stored<kType>*>(buffers.inputs[Part::kValues]);
  auto* codes = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseData]);
  auto* scales = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseScales]);
  RowQuantizer<kType, Meter> quantizer(plan.spec());
  blocks.ForEachRun(plan, [&](int64_t first, int64_t count, int64_t block) HWY_ATTR {
    quantizer.Rowwise(values + first, count, codes + first, scales + block);
  });
  return {.rowwise = quantizer.statistics()};
}

// Works through a tile in strips of 32 rows. A strip is read from memory once; the colwise codes
// come from a second look at it in the cache.
template <DType kType, typename Meter>
class TileQuantizer {
 public:
  TileQuantizer(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan), buffers_(buffers), tile_(tile), rowwise_(plan.spec()), colwise_(plan.spec()) {}

  Statistics Run() {
    const Direction direction = plan_.encoding().direction;
    for (int strip = 0; strip < kTileStrips; ++strip) {
      const int first_row = strip * kBlockSize;
      const Value* rows[kBlockSize] = {};  // Null in the padding.
      int16_t largest[kTileCols] = {};
      for (int i = 0; i < kBlockSize; ++i) {
        if (i < tile_.StripRows(strip)) rows[i] = LoadRow(first_row + i);
        if (HasRowwise(direction)) QuantizeRow(first_row + i, rows[i]);
        if (HasColwise(direction) && rows[i]) colwise_.RaiseMaxima(rows[i], tile_.cols, largest);
      }
      if (HasColwise(direction)) QuantizeColumns(strip, rows, largest);
    }
    if (plan_.spec().fusion.dbias) StoreBandSums();
    return {.rowwise = rowwise_.statistics(), .colwise = colwise_.statistics()};
  }

 private:
  using Value = Stored<kType>;

  int64_t IndexOf(int row) const { return tile_.first_value + row * plan_.cols(); }
  ScaleLayout layout() const { return plan_.encoding().scale_layout; }
  uint8_t* Output(Part part) const { return static_cast<uint8_t*>(buffers_.outputs[part]); }
  const Value* Input(Part part, int row) const {
    return static_cast<const Value*>(buffers_.inputs[part]) + IndexOf(row);
  }

  const Value* LoadRow(int row) {
    const Fusion& fusion = plan_.spec().fusion;
    const Value* values = Input(Part::kValues, row);
    if (fusion == Fusion{}) return values;
    return FuseRow<kType>(fusion, values,
                          fusion.backward ? Input(Part::kActivationInput, row) : nullptr,
                          tile_.cols, sums_, activated_[row % kBlockSize]);
  }

  void QuantizeRow(int row, const Value* values) {
    const ScaleGrid grid = ScaleGrid::Rowwise(layout(), tile_.group.rows, plan_.cols());
    if (tile_.first_row + row >= grid.lines()) return;
    uint8_t scales[kTileCols / kBlockSize] = {};
    if (values != nullptr) {
      rowwise_.Rowwise(values, tile_.cols, Output(Part::kRowwiseData) + IndexOf(row), scales);
    }
    uint8_t* line = Output(Part::kRowwiseScales) +
                    tile_.group.RowwiseScalesOffset(layout(), plan_.cols()) +
                    grid.LineOffset(tile_.first_row + row);
    const int64_t first = tile_.first_col / kBlockSize;
    const int64_t count = std::min(grid.blocks() - first, std::ssize(scales));
    for (int k = 0; k < count; ++k) line[grid.BlockOffset(first + k)] = scales[k];
  }

  void QuantizeColumns(int strip, const Value* const* rows, const int16_t* largest) {
    const ScaleGrid grid = ScaleGrid::Colwise(layout(), tile_.group.rows, plan_.cols());
    const int64_t block = tile_.first_row / kBlockSize + strip;
    if (block >= grid.blocks()) return;
    uint8_t scales[kTileCols];
    colwise_.ChooseScales(largest, tile_.cols, scales, columns_);
    for (int i = 0; i < tile_.StripRows(strip); ++i) {
      colwise_.Colwise(rows[i], tile_.cols, columns_,
                       Output(Part::kColwiseData) + IndexOf(strip * kBlockSize + i));
    }
    uint8_t* blocks = Output(Part::kColwiseScales) +
                      tile_.group.ColwiseScalesOffset(layout(), plan_.cols()) +
                      grid.BlockOffset(block);
    const int64_t first = tile_.first_col;
    const int64_t count = std::min(grid.lines() - first, std::ssize(scales));
    for (int col = 0; col < count; ++col) blocks[grid.LineOffset(first + col)] = scales[col];
  }

  void StoreBandSums() const {
    auto* band_sums = reinterpret_cast<float*>(static_cast<std::byte*>(buffers_.workspace) +
                                               plan_.workspace().band_sums);
    std::copy_n(sums_, tile_.cols, band_sums + tile_.band * plan_.cols() + tile_.first_col);
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  RowQuantizer<kType, Meter> rowwise_;
  RowQuantizer<kType, Meter> colwise_;
  float sums_[kTileCols] = {};
  ScaleTable<kTileCols> columns_;
  Value activated_[kBlockSize][kTileCols];
};

template <DType kType, typename Meter>
Statistics QuantizeWork(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return TileQuantizer<kType, Meter>(plan, buffers, tile).Run();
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
