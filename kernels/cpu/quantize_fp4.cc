// MXFP4 and NVFP4, one row of a tile at a time.

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/format/fp4_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/quantize_fp4.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/factor_encoder-inl.h"
#include "mxq/kernels/cpu/fp4_search-inl.h"
#include "mxq/kernels/cpu/fusion-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

// A tile's rows as they are quantized: after any fusion, and with zeros to a multiple of 32.
template <Dtype kType>
class TileRows {
 public:
  using Value = Stored<kType>;

  TileRows(const Plan& plan, const Buffers& buffers, const Tile& tile)
      : plan_(plan), buffers_(buffers), tile_(tile), fuser_(plan, buffers, tile) {}

  const Value* Read(int row) {
    const Value* values = fuser_.Fuse(row, staged_);
    if (tile_.cols % kBlockSize == 0) return values;
    if (values != staged_) std::copy_n(values, tile_.cols, staged_);
    std::fill(staged_ + tile_.cols, staged_ + RoundUp(tile_.cols, kBlockSize), 0);
    return staged_;
  }

  // What to fetch meanwhile. A fusion fetches its own inputs.
  const Value* Upcoming(int row) const {
    if (plan_.spec().fusion.activation != Activation::kNone) return staged_;
    return tile_.InputRow<Value>(plan_, buffers_, Part::kValues, tile_.Ahead(row)) +
           tile_.first_col;
  }

  void StoreSums() const { fuser_.StoreSums(); }

 private:
  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  RowFuser<kType> fuser_;
  Value staged_[kTileCols];
};

template <Dtype kType, ScaleType kScale>
class Fp4Quantizer {
 public:
  Fp4Quantizer(const Plan& plan, const Buffers& buffers, const Tile& tile, float tensor_scale)
      : plan_(plan),
        buffers_(buffers),
        tile_(tile),
        blocks_(CeilDiv(tile.cols, kBlock)),
        scaler_(
            Fp4Scaler(kScale, plan.spec().rule, plan.spec().column_weights).Under(tensor_scale)),
        table_(scaler_),
        rows_(plan, buffers, tile) {
    if (!plan.Reads(Part::kColumnWeights)) return;
    const auto* all = static_cast<const float*>(buffers.inputs[Part::kColumnWeights]);
    std::copy_n(all + tile.group_index * plan.cols() + tile.first_col, tile.cols, weights_);
    std::fill(weights_ + tile.cols, weights_ + blocks_ * kBlock, 0);
  }

  Statistics Quantize() {
    for (int row = 0; row < tile_.rows; ++row) {
      const Value* values = rows_.Read(row);
      ChooseScales(values);
      if (scaler_.searches())
        plan_.spec().column_weights ? Search<true>(values) : Search<false>(values);
      plan_.spec().report_errors ? Encode<true>(row, values) : Encode<false>(row, values);
      StoreScales(row);
    }
    if (plan_.encoding().scale_layout != ScaleLayout::kCompact) {
      std::ranges::fill(scales_, 0);
      for (int row = tile_.rows; row < kBandRows; ++row) StoreScales(row);
    }
    rows_.StoreSums();
    return {.rowwise = statistics_};
  }

 private:
  using Value = Stored<kType>;
  static constexpr int kBlock = Fp4Scaler(kScale, ScaleRule::kSearch).block_cols();
  static constexpr int kPairValues = 2 * kFloatLanes;

  void ChooseScales(const Value* values) {
    const int blocks = blocks_;
    uint32_t largest[kTileCols / kBlock];
    for (int block = 0; block < blocks; ++block) {
      Ints bits = hn::Zero(IntTag());
      for (int i = 0; i < kBlock; i += kPairValues) {
        const auto [evens, odds] = LoadPairs<kType>(values + block * kBlock + i);
        bits = hn::Max(bits, hn::Max(MagnitudeBits(evens), MagnitudeBits(odds)));
      }
      largest[block] = LargestLane(bits);
    }
    const Fp4Scaler scaler = scaler_.As(kScale);  // The compiler makes vectors of this loop.
    for (int block = 0; block < blocks; ++block) scales_[block] = scaler.First(largest[block]);
  }

  template <bool kWeighs>
  void Search(const Value* values) {
    for (int block = 0; block < blocks_; ++block) {
      if (scales_[block] == scaler_.nan_scale()) continue;
      scales_[block] =
          SearchScale<kType, kBlock, kWeighs>(scaler_.As(kScale).range(), table_, scales_[block],
                                              values + block * kBlock, weights_ + block * kBlock);
    }
  }

  template <bool kMeasures>
  HWY_NOINLINE void Encode(int row, const Value* values) {
    const Value* upcoming = rows_.Upcoming(row);
    uint8_t* const first = static_cast<uint8_t*>(buffers_.outputs[Part::kRowwiseData]) +
                           tile_.RowInTensor(row) * plan_.cols(Part::kRowwiseData) +
                           tile_.first_col / 2;
    uint8_t ragged[kTileCols / 2];
    uint8_t* codes = tile_.cols % kBlock == 0 ? first : ragged;
    FactorMeter meter;
    for (int block = 0, blocks = blocks_; block < blocks; ++block, codes += kBlock / 2) {
      hwy::Prefetch(upcoming + block * kBlock);
      if (HWY_UNLIKELY(scales_[block] == scaler_.As(kScale).nan_scale())) {
        std::fill_n(codes, kBlock / 2, 0);
        ++statistics_.nonfinite_blocks;
        continue;
      }
      const ScaleFactors scale = table_[scales_[block]];
      for (int i = 0; i < kBlock; i += kPairValues) {
        const auto [evens, odds] = LoadPairs<kType>(values + block * kBlock + i);
        StoreInts(hn::Or(EncodeUnder<3, kMeasures>(E2M1(), scale, evens, meter),
                         hn::ShiftLeft<4>(EncodeUnder<3, kMeasures>(E2M1(), scale, odds, meter))),
                  codes + i / 2);
      }
    }
    if (tile_.cols % kBlock != 0) std::copy_n(ragged, CeilDiv(tile_.cols, 2), first);
    if (kMeasures) meter.AddTo(statistics_);
  }

  // With the padding after them, if this is the row's last tile.
  void StoreScales(int row) const {
    const ScaleGrid& grid = places_.grid();
    const int64_t first = places_.BlockOf(tile_.first_col);
    const int count = std::min<int64_t>(grid.blocks() - first, kTileCols / kBlock);
    uint8_t* line = static_cast<uint8_t*>(buffers_.outputs[Part::kRowwiseScales]) +
                    grid.LineOffset(places_.LineOf(tile_.group, tile_.first_row + row));
    if (plan_.encoding().scale_layout == ScaleLayout::kCompact) {
      std::copy_n(scales_, count, line + first);
      return;
    }
    for (int block = 0; block < count; ++block)
      line[grid.BlockOffset(first + block)] = scales_[block];
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Tile& tile_;
  const int blocks_;
  const ScalePlaces places_ = plan_.scale_places();
  const Fp4Scaler scaler_;
  const Fp4Table table_;
  TileRows<kType> rows_;
  uint8_t scales_[kTileCols / kBlock] = {};
  float weights_[kTileCols];  // Unset unless the plan has them.
  DirectionStatistics statistics_;
};

Statistics QuantizeFp4Tile(const Plan& plan, const Buffers& buffers, const Tile& tile,
                           float tensor_scale) {
  return Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    using enum ScaleType;
    return plan.format().scale == kE4M3
               ? Fp4Quantizer<type(), kE4M3>(plan, buffers, tile, tensor_scale).Quantize()
               : Fp4Quantizer<type(), kE8M0>(plan, buffers, tile, tensor_scale).Quantize();
  });
}

float FindLargestInTile(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    TileRows<type()> rows(plan, buffers, tile);
    Ints largest = hn::Zero(IntTag());
    for (int row = 0; row < tile.rows; ++row) {
      const auto* values = rows.Read(row);
      const auto* upcoming = rows.Upcoming(row);
      for (int col = 0; col < tile.cols; col += kFloatLanes) {
        hwy::Prefetch(upcoming + col);
        const Ints bits = MagnitudeBits(LoadFloats<type()>(values + col));
        largest = hn::Max(largest, hn::IfThenElseZero(hn::Lt(bits, Splat(kF32InfBits)), bits));
      }
    }
    return F32FromBits(LargestLane(largest));
  });
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(QuantizeFp4Tile);
HWY_EXPORT(FindLargestInTile);

Statistics QuantizeFp4(const Plan& plan, const Buffers& buffers, const Tile& tile,
                       float tensor_scale) {
  return HWY_DYNAMIC_DISPATCH(QuantizeFp4Tile)(plan, buffers, tile, tensor_scale);
}

float FindLargest(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(FindLargestInTile)(plan, buffers, tile);
}

}  // namespace mxq::cpu
#endif
