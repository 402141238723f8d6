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

// `scales_at(col)` gives the scales of the block that starts at `col`.
template <Dtype kType, typename ScalesAt>
HWY_INLINE void DecodeRun(const Plan& plan, const Buffers& buffers, const uint8_t* codes,
                          const BlockRun& run, const ScalesAt& scales_at) {
  const Decoder<kType> decoder(FormatOf(plan.encoding().element));
  auto* values = static_cast<Stored<kType>*>(buffers.outputs[Part::kValues]);
  MapBlocks(codes + run.first_input, run.values, values + run.first_value,
            [&](const uint8_t* in, Stored<kType>* out, int64_t col)
                HWY_ATTR { decoder.Decode(in, scales_at(col), out); });
}

BlockRun RowOf(const Plan& plan, const Buffers& buffers, const Tile& tile, int row) {
  return {.first_input = tile.IndexOf(row, buffers.RowStride(plan, plan.inputs().front())),
          .first_value = tile.IndexOf(row, plan.cols()),
          .values = tile.cols};
}

template <Dtype kType>
void DecodeRows(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  const ScaleLayout layout = plan.encoding().scale_layout;
  const ScaleGrid grid = ScaleGrid::Rowwise(layout, tile.group.rows, plan.cols());
  const EveryScale& table = DecodingTable(plan.encoding().element, plan.spec().dtype);
  const auto* scales = static_cast<const uint8_t*>(buffers.inputs[Part::kRowwiseScales]) +
                       tile.group.RowwiseScalesOffset(layout, plan.cols());
  for (int row = 0; row < tile.rows; ++row) {
    const uint8_t* line = scales + grid.LineOffset(tile.first_row + row);
    DecodeRun<kType>(plan, buffers, CodesOf(plan, buffers), RowOf(plan, buffers, tile, row),
                     [&](int64_t col) HWY_ATTR {
                       return OneScale{table,
                                       line[grid.BlockOffset((tile.first_col + col) / kBlockSize)]};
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
  ScaleTable<kTileCols> columns = {};
  for (int row = 0; row < tile.rows; ++row) {
    if (row % kBlockSize == 0) {
      const uint8_t* blocks = scales + grid.BlockOffset((tile.first_row + row) / kBlockSize);
      for (int col = 0; col < tile.cols; ++col) {
        columns.CopyDecoding(col, table, blocks[grid.LineOffset(tile.first_col + col)]);
      }
    }
    BlockRun run = RowOf(plan, buffers, tile, row);
    if (is_transposed) run.first_input = 0;
    DecodeRun<kType>(plan, buffers, is_transposed ? transposed.row(row) : CodesOf(plan, buffers),
                     run,
                     [&](int64_t col) HWY_ATTR { return ColumnScales<kTileCols>{columns, col}; });
  }
}

void DequantizeBlocks(const Plan& plan, const Buffers& buffers, const BlockRange& blocks) {
  const EveryScale& table = DecodingTable(plan.encoding().element, plan.spec().dtype);
  const auto* scales = static_cast<const uint8_t*>(buffers.inputs[Part::kRowwiseScales]);
  Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    blocks.ForEachRun(plan, buffers, [&](const BlockRun& run) HWY_ATTR {
      DecodeRun<type()>(plan, buffers, CodesOf(plan, buffers), run,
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
