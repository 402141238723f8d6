// The table of block formats. Plans take every type, shape and size from it.
#pragma once

#include <cstddef>

#include "mxq/kernels/format/types.h"

namespace mxq {

struct BlockFormat {
  const char* name;
  Element element;
  int element_bits;
  BlockShape block;
  ScaleType scale;
  int scale_bits;
};

// In the order of Element.
// clang-format off
inline constexpr BlockFormat kBlockFormats[] = {
    // name   element             bits  block            scale             bits
    {"MXFP8", Element::kE4M3,     8,    {1, kBlockSize}, ScaleType::kE8M0, 8},
    {"MXFP8", Element::kE5M2,     8,    {1, kBlockSize}, ScaleType::kE8M0, 8},
    {"MXFP8", Element::kE4M3Fnuz, 8,    {1, kBlockSize}, ScaleType::kE8M0, 8},
    {"MXFP8", Element::kE5M2Fnuz, 8,    {1, kBlockSize}, ScaleType::kE8M0, 8},
};
// clang-format on

constexpr const BlockFormat& BlockFormatOf(Element element) {
  return kBlockFormats[static_cast<size_t>(element)];
}

}  // namespace mxq
