// Every format but MXFP8: a value is its element times its block's factor, in fp32.

#include <cstdint>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/format/float_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/dequantize_by_factors.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/factor_decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

void DequantizeTileByFactors(const Plan& plan, const Buffers& buffers, const Tile& tile,
                             float tensor_scale) {
  const BlockFormat& format = plan.format();
  const ScalePlaces places = plan.scale_places();
  const void* const scales = buffers.inputs[Part::kRowwiseScales];
  float factors[256];
  for (uint32_t byte = 0; byte < std::size(factors) && format.is_fp4(); ++byte)
    factors[byte] = mxq::FactorOf(format.scale, byte, tensor_scale);

  Dispatch(plan.spec().dtype, [&](auto type) HWY_ATTR {
    for (int row = 0; row < tile.rows; ++row) {
      const uint8_t* codes = tile.InputRow<uint8_t>(plan, buffers, Part::kRowwiseData, row);
      auto* values = static_cast<Stored<type()>*>(buffers.outputs[Part::kValues]) +
                     tile.IndexOf(row, plan.cols());
      const int64_t line = places.Offset(tile.group, tile.first_row + row, 0);
      const auto index_at = [&](int64_t col) {
        return line + places.grid().BlockOffset(places.BlockOf(tile.first_col + col));
      };
      const auto of_byte = [&](int64_t col) {
        return factors[static_cast<const uint8_t*>(scales)[index_at(col)]];
      };
      const auto of_float = [&](int64_t col) {
        return mxq::FactorOf(ScaleType::kF32,
                             F32Bits(static_cast<const float*>(scales)[index_at(col)]), 1);
      };
      if (format.is_fp4()) {
        DecodeFp4Row<type()>(codes + tile.first_col / 2, tile.cols, of_byte, values);
      } else {
        DecodeE4M3Row<type()>(codes + tile.first_col, tile.cols, of_float, values);
      }
    }
  });
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(DequantizeTileByFactors);

void DequantizeByFactors(const Plan& plan, const Buffers& buffers, const Tile& tile,
                         float tensor_scale) {
  HWY_DYNAMIC_DISPATCH(DequantizeTileByFactors)(plan, buffers, tile, tensor_scale);
}

}  // namespace mxq::cpu
#endif
