#include "mxq/kernels/cpu/tile_codes.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "mxq/kernels/cpu/tile_codes.cc"
#include "hwy/foreach_target.h"

#include "mxq/kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxq::cpu::HWY_NAMESPACE {

constexpr int kSide = 16;  // Of the square of bytes that 128-bit lanes can transpose.

// Transposes kByteLanes rows of kSide bytes.
HWY_INLINE void TransposeSquares(const uint8_t* from, int64_t from_stride, uint8_t* to,
                                 int64_t to_stride) {
  const hn::RebindToUnsigned<ByteTag> tag;
  const hn::FixedTag<uint8_t, kSide> side;
  hn::Vec<decltype(tag)> lines[kSide];
  for (int i = 0; i < kSide; ++i) {
    const auto upper_square = hn::LoadU(side, from + i * from_stride);
#if HWY_TARGET == HWY_AVX2
    lines[i] = hn::Combine(tag, hn::LoadU(side, from + (i + kSide) * from_stride), upper_square);
#else
    lines[i] = upper_square;
#endif
  }
  // Each round turns the eight bits of a byte's row and column by one.
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {
    hn::Vec<decltype(tag)> mixed[kSide];
    for (int i = 0; i < kSide; i += 2) {
      mixed[i] = hn::InterleaveLower(tag, lines[i / 2], lines[(i + kSide) / 2]);
      mixed[i + 1] = hn::InterleaveUpper(tag, lines[i / 2], lines[(i + kSide) / 2]);
    }
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, to + i * to_stride);
}

// Both sides must have room for whole blocks.
HWY_INLINE void Transpose(const uint8_t* from, int64_t from_stride, int rows, int cols, uint8_t* to,
                          int64_t to_stride) {
  for (int row = 0; row < rows; row += kByteLanes) {
    for (int col = 0; col < cols; col += kSide) {
      TransposeSquares(from + row * from_stride + col, from_stride, to + col * to_stride + row,
                       to_stride);
    }
  }
}

// A tensor's columns are often a power of two apart, and then share a few sets of the cache. So
// each is touched only once, as it is copied to or from a panel of this many.
constexpr int kPanelCols = 32;
constexpr int kColsAhead = 32;

// Calls `copy(column, index)` for the panel that starts at `left`. The processor cannot foresee
// such strides, so later columns are fetched meanwhile.
template <typename Byte, typename Copy>
HWY_INLINE void ForEachColumn(const Tile tile, int left, Byte* data, int64_t stride,
                              const Copy& copy) {
  Byte* first = data + tile.first_col * stride + tile.RowInTensor(0);
  for (int col = left; col < std::min(left + kPanelCols, tile.cols); ++col) {
    const uint8_t* upcoming = first + std::min(col + kColsAhead, tile.cols - 1) * stride;
    for (int i = 0; i < tile.rows; i += kCacheLine) hwy::Prefetch(upcoming + i);
    hwy::Prefetch(upcoming + tile.rows - 1);
    copy(first + col * stride, col - left);
  }
}

void LoadColumns(const Tile& tile, const uint8_t* data, int64_t stride, uint8_t* codes) {
  alignas(kCacheLine) uint8_t panel[kPanelCols][kBandRows] = {};
  for (int left = 0; left < tile.cols; left += kPanelCols) {
    ForEachColumn(tile, left, data, stride, [&](const uint8_t* column, int index) {
      std::memcpy(panel[index], column, tile.rows);
    });
    Transpose(panel[0], kBandRows, kPanelCols, tile.rows, codes + left, TileCodes::kStride);
  }
}

void StoreColumns(const Tile& tile, const uint8_t* codes, uint8_t* data, int64_t stride) {
  alignas(kCacheLine) uint8_t panel[kPanelCols][kBandRows];
  for (int left = 0; left < tile.cols; left += kPanelCols) {
    Transpose(codes + left, TileCodes::kStride, tile.rows, kPanelCols, panel[0], kBandRows);
    ForEachColumn(tile, left, data, stride, [&](uint8_t* column, int index) {
      std::memcpy(column, panel[index], tile.rows);
    });
  }
}

}  // namespace mxq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxq::cpu {

HWY_EXPORT(LoadColumns);
HWY_EXPORT(StoreColumns);

void TileCodes::LoadTransposed(const Tile& tile, const uint8_t* data, int64_t stride) {
  if (tile.rows > 0) HWY_DYNAMIC_DISPATCH(LoadColumns)(tile, data, stride, codes_);
}

void TileCodes::StoreTransposed(const Tile& tile, uint8_t* data, int64_t stride) const {
  if (tile.rows > 0) HWY_DYNAMIC_DISPATCH(StoreColumns)(tile, codes_, data, stride);
}

}  // namespace mxq::cpu
#endif
