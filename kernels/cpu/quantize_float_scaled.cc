// FP8 under f32 scales, a block at a time. Its second reading finds the block in the cache.

#include <algorithm>
#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/format/float_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/quantize_float_scaled.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/factor_encoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

constexpr ElementFormat kE4M3 = FormatOf(Element::kE4M3);

template <Dtype kType>
struct FloatScaledBlock {
  using Value = Stored<kType>;

  uint32_t FindLargest() const {
    Ints largest = hn::Zero(IntTag());
    for (int row = 0; row < rows; ++row) {
      ForEachBlock(values + row * values_stride, cols, [&](const Value* run, int64_t) HWY_ATTR {
        for (int i = 0; i < kBlockSize; i += kFloatLanes)
          largest = hn::Max(largest, MagnitudeBits(LoadFloats<kType>(run + i)));
      });
    }
    return LargestLane(largest);
  }

  template <bool kMeasures>
  void Encode(float scale, DirectionStatistics& statistics) const {
    const ScaleFactors factors = {1 / scale, scale};
    FactorMeter meter;
    for (int row = 0; row < rows; ++row) {
      MapBlocks(values + row * values_stride, cols, codes + row * codes_stride,
                [&](const Value* in, uint8_t* out, int64_t) HWY_ATTR {
                  for (int i = 0; i < kBlockSize; i += kFloatLanes) {
                    const Floats x = LoadFloats<kType>(in + i);
                    StoreInts(EncodeUnder<7, kMeasures>(kE4M3, factors, x, meter), out + i);
                  }
                });
    }
    if (kMeasures) meter.AddTo(statistics);
  }

  // Gives its scale.
  float Quantize(const QuantizeSpec& spec, DirectionStatistics& statistics) const {
    const float scale = FloatScaler(spec.rule)(FindLargest());
    if (F32Bits(scale) == kF32NanBits) {
      for (int row = 0; row < rows; ++row)
        std::fill_n(codes + row * codes_stride, cols, kE4M3.nan_code);
      ++statistics.nonfinite_blocks;
    } else {
      spec.report_errors ? Encode<true>(scale, statistics) : Encode<false>(scale, statistics);
    }
    return scale;
  }

  const Value* values;
  int64_t values_stride;
  uint8_t* codes;
  int64_t codes_stride;
  int64_t rows;
  int64_t cols;
};

Statistics QuantizeFloatScaledTile(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  const auto [height, width] = plan.format().block;
  const ScalePlaces places = plan.scale_places();
  auto* const codes = static_cast<uint8_t*>(buffers.outputs[Part::kRowwiseData]);
  auto* const scales = static_cast<float*>(buffers.outputs[Part::kRowwiseScales]);
  DirectionStatistics statistics;
  Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    for (int row = 0; row < tile.rows; row += static_cast<int>(height)) {
      for (int64_t col = 0; col < std::max(tile.cols, 1); col += width) {
        const int64_t in_tensor = tile.first_col + col;
        const FloatScaledBlock<type()> block = {
            .values = tile.InputRow<Stored<type()>>(plan, buffers, Part::kValues, row) + in_tensor,
            .values_stride = buffers.RowStride(plan, Part::kValues),
            .codes = codes + tile.IndexOf(row, plan.cols()) + col,
            .codes_stride = plan.cols(),
            .rows = std::min<int64_t>(height, tile.rows - row),
            .cols = std::min(width, tile.cols - col)};
        scales[places.Offset(tile.group, tile.first_row + row, in_tensor)] =
            block.Quantize(plan.spec(), statistics);
      }
    }
  });
  return {.rowwise = statistics};
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(QuantizeFloatScaledTile);

Statistics QuantizeFloatScaled(const Plan& plan, const Buffers& buffers, const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(QuantizeFloatScaledTile)(plan, buffers, tile);
}

}  // namespace mxq::cpu
#endif
