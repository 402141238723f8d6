#include <algorithm>
#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/tile_codes.h"
#include "mxq/kernels/format/scale_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/dequantize.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/decode-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

const uint8_t* CodesOf(const Plan& plan, const Buffers& buffers) {
  return static_cast<const uint8_t*>(buffers.inputs[plan.inputs().front()]);
}

template <Dtype kType>
Stored<kType>* ValuesOf(const Buffers& buffers) {
  return static_cast<Stored<kType>*>(buffers.outputs[Part::kValues]);
}

// Rows of codes, each `stride` after the last.
struct CodeRows {
  static CodeRows Of(const Plan& plan, const Buffers& buffers, const Tile& tile) {
    const int64_t stride = buffers.RowStride(plan, plan.inputs().front());
    return {CodesOf(plan, buffers) + tile.IndexOf(0, stride), stride};
  }

  const uint8_t* operator[](int row) const { return first + row * stride; }

  const uint8_t* first;
  int64_t stride;
};

// `scales_at(col)` gives the scales of the block that starts at `col`.
template <Dtype kType, typename ScalesAt>
HWY_INLINE void DecodeRun(const Plan& plan, const uint8_t* codes, int count, Stored<kType>* values,
                          const ScalesAt& scales_at) {
  const Decoder<kType> decoder(FormatOf(plan.encoding().element));
  MapBlocks(codes, count, values, [&](const uint8_t* in, Stored<kType>* out, int64_t col) HWY_ATTR {
    decoder.Decode(in, scales_at(col), out);
  });
}

// The processor foresees whole rows, but not a tile's part of them, which is fetched meanwhile.
template <Dtype kType, typename ScalesAt>
HWY_INLINE void DecodeRow(const Plan& plan, const Buffers& buffers, const Tile& tile,
                          const CodeRows& codes, int row, const ScalesAt& scales_at) {
  Stored<kType>* values = ValuesOf<kType>(buffers) + tile.IndexOf(row, plan.cols());
  if (tile.cols == plan.cols())
    return DecodeRun<kType>(plan, codes[row], tile.cols, values, scales_at);
  const uint8_t* upcoming_codes = codes[tile.Ahead(row)];
  const Stored<kType>* upcoming_values = values + (tile.Ahead(row) - row) * plan.cols();
  DecodeRun<kType>(plan, codes[row], tile.cols, values, [&](int64_t col) HWY_ATTR {
    PrefetchBlock(upcoming_codes + col);
    PrefetchBlock(upcoming_values + col);
    return scales_at(col);
  });
}

template <Dtype kType>
void DecodeRows(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  const ScaleGrid grid = ScaleGrid::Rowwise(layout, tile.group.rows, plan.cols());
  const EveryScale& table = DecodingTable(plan.encoding().element, plan.spec().dtype);
  const auto* scales = static_cast<const uint8_t*>(buffers.inputs[Part::kRowwiseScales]) +
                       tile.group.RowwiseScalesOffset(layout, plan.cols());
  const CodeRows codes = CodeRows::Of(plan, buffers, tile);
  for (int row = 0; row < tile.rows; ++row) {
    const uint8_t* line = scales + grid.LineOffset(tile.first_row + row);
    DecodeRow<kType>(plan, buffers, tile, codes, row, [&](int64_t col) HWY_ATTR {
      return OneScale{table, line[grid.BlockOffset((tile.first_col + col) / kBlockSize)]};
    });
  }
}

template <Dtype kType>
void DecodeColumns(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  const ScaleGrid grid = ScaleGrid::Colwise(layout, tile.group.rows, plan.cols());
  const EveryScale& table = DecodingTable(plan.encoding().element, plan.spec().dtype);
  const auto* scales = static_cast<const uint8_t*>(buffers.inputs[Part::kColwiseScales]) +
                       tile.group.ColwiseScalesOffset(layout, plan.cols());
  const bool is_transposed = plan.encoding().transpose_colwise;
  TileCodes transposed;
  if (is_transposed) {
    transposed.LoadTransposed(tile, CodesOf(plan, buffers),
                              buffers.RowStride(plan, Part::kColwiseData));
  }
  const CodeRows codes = is_transposed ? CodeRows{transposed.row(0), TileCodes::kStride}
                                       : CodeRows::Of(plan, buffers, tile);
  ScaleTable<kTileCols> columns = {};
  for (int row = 0; row < tile.rows; ++row) {
    if (row % kBlockSize == 0) {
      const uint8_t* blocks = scales + grid.BlockOffset((tile.first_row + row) / kBlockSize);
      for (int col = 0; col < tile.cols; ++col) {
        columns.CopyDecoding(col, table, blocks[grid.LineOffset(tile.first_col + col)]);
      }
    }
    DecodeRow<kType>(plan, buffers, tile, codes, row,
                     [&](int64_t col) HWY_ATTR { return ColumnScales<kTileCols>{columns, col}; });
  }
}

void DequantizeBlocks(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  const EveryScale& table = DecodingTable(plan.encoding().element, plan.spec().dtype);
  const auto* scales = static_cast<const uint8_t*>(buffers.inputs[Part::kRowwiseScales]);
  Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    blocks.ForEachRun(plan, buffers, [&](const BlockRun& run) HWY_ATTR {
      DecodeRun<type()>(plan, CodesOf(plan, buffers) + run.first_input, run.values,
                        ValuesOf<type()>(buffers) + run.first_value,
                        [&table, of_run = scales + run.first_block](int64_t col)
                            HWY_ATTR { return OneScale{table, of_run[col / kBlockSize]}; });
    });
  });
}

void DequantizeTile(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    if (HasRowwise(plan.encoding().direction)) {
      DecodeRows<type()>(plan, buffers, tile);
    } else {
      DecodeColumns<type()>(plan, buffers, tile);
    }
  });
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(DequantizeBlocks);
HWY_EXPORT(DequantizeTile);

void Dequantize(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  HWY_DYNAMIC_DISPATCH(DequantizeBlocks)(plan, buffers, blocks);
}

void Dequantize(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  HWY_DYNAMIC_DISPATCH(DequantizeTile)(plan, buffers, tile);
}

}  // namespace mxq::cpu
#endif
