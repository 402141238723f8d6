// The table of block formats. Plans take every type, shape and size from it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mxq/kernels/format/types.h"

namespace mxq {

enum class Format : uint8_t { kMxfp8 };

struct BlockFormat {
  const char* name;
  BlockShape block;
  int element_bits;  // A spec chooses among the element types of this width.
  ScaleType scale;
  int scale_bits;
};

// In the order of Format.
// clang-format off
inline constexpr BlockFormat kBlockFormats[] = {
    // name   block            element bits  scale             scale bits
    {"MXFP8", {1, kBlockSize}, 8,            ScaleType::kE8M0, 8},
};
// clang-format on

constexpr const BlockFormat& BlockFormatOf(Format format) {
  return kBlockFormats[static_cast<size_t>(format)];
}

}  // namespace mxq
