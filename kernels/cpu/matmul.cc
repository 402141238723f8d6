// A task is one band of `a` by kTileLines lines of `b`. It decodes a stretch of both to fp32, adds
// their products to its sums, and moves on. Vectors run across the lines of `a` while `b` is
// broadcast, so `b`, which holds the weights, is never transposed.

#include <algorithm>
#include <cstdint>
#include <memory>

#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/format/float_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/decode-inl.h"
#include "mxq/kernels/cpu/factor_decoder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

constexpr int kStretch = 256;

// The sums that stay in registers: twelve vectors of the sixteen.
constexpr int kStripLines = 2 * kFloatLanes;
constexpr int kBroadcastLines = 6;

// Some lines of a factor over one stretch, decoded, in the order in which they were stored.
class Panel {
 public:
  void Decode(const Factor& factor, Element element, bool run_down, int first_line, int lines,
              int first_depth, int depth) {
    line_stride_ = run_down ? 1 : kRowStride;
    depth_stride_ = run_down ? kRowStride : 1;
    const EveryScale& table = DecodingTable(element, Dtype::kF32);
    const Decoder<Dtype::kF32> decoder(FormatOf(element));
    const auto decode_row = [&](int row, const uint8_t* codes, int count,
                                const auto& scales_at) HWY_ATTR {
      ForEachBlock(codes, count, [&](const uint8_t* block, int64_t col) HWY_ATTR {
        decoder.Decode(block, scales_at(col), values_ + row * kRowStride + col);
      });
    };
    const auto scale_of = [&](int line, int64_t at) HWY_ATTR {
      return factor.scales[factor.grid.Offset(first_line + line, (first_depth + at) / kBlockSize)];
    };

    if (factor.scales == nullptr) return Widen(factor, first_line, lines, first_depth, depth);
    if (!run_down) {
      for (int line = 0; line < lines; ++line) {
        decode_row(line, factor.data + (first_line + line) * factor.row_stride + first_depth, depth,
                   [&](int64_t at) HWY_ATTR { return OneScale{table, scale_of(line, at)}; });
      }
      return;
    }
    ScaleTable<kTileLines> columns = {};
    for (int at = 0; at < depth; ++at) {
      if (at % kBlockSize == 0) {
        for (int line = 0; line < lines; ++line) {
          columns.value[line] = table.value[scale_of(line, at)];
        }
      }
      decode_row(at, factor.data + (first_depth + at) * factor.row_stride + first_line, lines,
                 [&](int64_t line) HWY_ATTR { return ColumnScales<kTileLines>{columns, line}; });
    }
  }

  void DecodeFp4(const ProductOperand& operand, const Factor& factor, int first_line, int lines,
                 int first_depth, int depth) {
    line_stride_ = kRowStride;
    depth_stride_ = 1;
    for (int line = 0; line < lines; ++line) {
      const auto factor_at = [&](int at) {
        const int64_t index =
            factor.grid.Offset(first_line + line, operand.BlockOf(first_depth + at));
        return mxq::FactorOf(operand.scale_type(), factor.scales[index], /*tensor_scale=*/1);
      };
      DecodeFp4Row<Dtype::kF32>(
          factor.data + (first_line + line) * factor.row_stride + first_depth / 2, depth, factor_at,
          values_ + line * kRowStride);
    }
  }

  HWY_INLINE float at(int line, int depth) const {
    return values_[line * line_stride_ + depth * depth_stride_];
  }

 private:
  void Widen(const Factor& factor, int first_line, int lines, int first_depth, int depth) {
    for (int line = 0; line < lines; ++line) {
      const uint8_t* row = factor.data + (first_line + line) * factor.row_stride;
      ForEachBlock(reinterpret_cast<const uint16_t*>(row) + first_depth, depth,
                   [&](const uint16_t* block, int64_t col) HWY_ATTR {
                     for (int i = 0; i < kBlockSize; i += kFloatLanes) {
                       hn::StoreU(LoadFloats<Dtype::kBf16>(block + i), FloatTag(),
                                  values_ + line * kRowStride + col + i);
                     }
                   });
    }
  }

  static_assert(kBandRows <= kTileLines && kTileLines <= kStretch);
  static constexpr int kRowStride = kStretch + 16;  // Spreads a column over the cache's sets.

  HWY_ALIGN_MAX float values_[kStretch * kRowStride];
  int64_t line_stride_;
  int64_t depth_stride_;
};

struct Scratch {
  Panel a;
  Panel b;
  HWY_ALIGN_MAX float strip[kStretch][kStripLines];
  HWY_ALIGN_MAX float sums[kTileLines][kBandRows];
};

// Lines past a panel's last hold stale values, whose sums are never read.
HWY_INLINE void AddProducts(Scratch& scratch, int a_line, int b_line, int depth) {
  const FloatTag tag;
  Floats sums[kBroadcastLines][2];
  for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(tag);
  for (int at = 0; at < depth; ++at) {
    const Floats low = hn::Load(tag, scratch.strip[at]);
    const Floats high = hn::Load(tag, scratch.strip[at] + kFloatLanes);
    for (int i = 0; i < kBroadcastLines; ++i) {
      const Floats b = SplatFloat(scratch.b.at(b_line + i, at));
      sums[i][0] = hn::MulAdd(b, low, sums[i][0]);
      sums[i][1] = hn::MulAdd(b, high, sums[i][1]);
    }
  }
  for (int i = 0; i < kBroadcastLines; ++i) {
    for (int half = 0; half < 2; ++half) {
      float* total = scratch.sums[b_line + i] + a_line + half * kFloatLanes;
      hn::Store(hn::Add(hn::Load(tag, total), sums[i][half]), tag, total);
    }
  }
}

HWY_NOINLINE void MultiplyPanels(Scratch& scratch, int a_lines, int b_lines, int depth) {
  for (int a_line = 0; a_line < a_lines; a_line += kStripLines) {
    for (int at = 0; at < depth; ++at) {
      for (int i = 0; i < kStripLines; ++i) scratch.strip[at][i] = scratch.a.at(a_line + i, at);
    }
    for (int b_line = 0; b_line < b_lines; b_line += kBroadcastLines) {
      AddProducts(scratch, a_line, b_line, depth);
    }
  }
}

template <Dtype kType>
void StoreRow(const Scratch& scratch, int a_line, int b_lines, float factor, Stored<kType>* to) {
  float row[kTileLines];
  for (int line = 0; line < b_lines; ++line) row[line] = scratch.sums[line][a_line] * factor;
  MapBlocks(row, b_lines, to, [](const float* in, Stored<kType>* out, int64_t) HWY_ATTR {
    for (int i = 0; i < kBlockSize; i += kFloatLanes) {
      StoreFloats<kType>(hn::LoadU(FloatTag(), in + i), out + i);
    }
  });
}

void MultiplyTile(const Product& product, Element a_element, Element b_element, int64_t tile) {
  const int across = CeilDiv(product.cols, kTileLines);
  const ProductBand band = product.Band(product.PlaceOf(static_cast<int>(tile / across)));
  const int first_b_line = static_cast<int>(tile % across) * kTileLines;
  const int a_lines = std::min(band.a.lines - band.first_line, kBandRows);
  const int b_lines = std::min(band.b.lines - first_b_line, kTileLines);
  if (a_lines <= 0) return;

  static thread_local const auto kScratch = std::make_unique<Scratch>();
  Scratch& scratch = *kScratch;
  for (int line = 0; line < RoundUp(b_lines, kBroadcastLines); ++line) {
    std::fill_n(scratch.sums[line], RoundUp(a_lines, kStripLines), 0.0F);
  }
  for (int first = 0; first < band.a.depth; first += kStretch) {
    const int depth = std::min(band.a.depth - first, kStretch);
    scratch.a.Decode(band.a, a_element, product.a.lines_run_down(), band.first_line, a_lines, first,
                     depth);
    if (product.b.is_fp4()) {
      scratch.b.DecodeFp4(product.b, band.b, first_b_line, b_lines, first, depth);
    } else {
      scratch.b.Decode(band.b, b_element, product.b.lines_run_down(), first_b_line, b_lines, first,
                       depth);
    }
    MultiplyPanels(scratch, a_lines, b_lines, depth);
  }

  for (int line = 0; line < a_lines; ++line) {
    const int64_t first = band.IndexOf(band.first_line + line, first_b_line);
    if (product.dtype == Dtype::kF32) {
      StoreRow<Dtype::kF32>(scratch, line, b_lines, band.factor(),
                            static_cast<float*>(product.values) + first);
    } else {
      StoreRow<Dtype::kBf16>(scratch, line, b_lines, band.factor(),
                             static_cast<uint16_t*>(product.values) + first);
    }
  }
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(MultiplyTile);

void Multiply(const Product& product, Element a_element, Element b_element, int64_t tile) {
  HWY_DYNAMIC_DISPATCH(MultiplyTile)(product, a_element, b_element, tile);
}

}  // namespace mxq::cpu
#endif
