// The grouped product on NVIDIA's tensor cores. These exist only with kHasTensorCores, and need a
// product with at least one value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mxq/kernels/format/product.h"
#include "mxq/kernels/gpu/runtime.h"
#include "mxq/kernels/gpu/work.h"

namespace mxq::gpu::tensor_cores {

// The first way decodes on chip, a tile at a time. A tile has kBLines lines of `b` and a band of
// `a`: a narrow one keeps up with memory, and a wide one with the tensor cores.
inline constexpr int kBLines = 256;
inline constexpr int kNarrow = 32;
inline constexpr int kWide = kBandRows;

// Sums are split at multiples of this many terms.
inline constexpr int kSplitStep = 256;

struct OnChipArguments {
  Product product;
  int64_t bands;
  // With more than one, each adds a share of the terms into an f32 product of its own.
  int splits;
  float* shares;
  int64_t product_values;
};

// The widest band that the current device takes, or 0 if it takes none.
Error FindWidestBand(int& lines);
Error MultiplyOnChip(const OnChipArguments& arguments, Stream stream);

// The second way decodes to bf16 in memory, and so each value once. That is cut into sheets, which
// are laid out as the tensor cores want them. A panel is all the sheets of the same lines.
inline constexpr int kSheetLines = 256;
inline constexpr int kSheetDepth = 64;
inline constexpr int kSheetBytes = kSheetLines * kSheetDepth * 2;

// The panels of one operand that are in memory at once. In the colwise form, each has every group.
// Otherwise those of `a` are the product's bands, and those of `b` are counted through its groups.
struct Panels {
  int first;
  int count;
  std::byte* sheets;
};

struct Pass {
  Product product;
  int panel_sheets;
  // In the colwise form, where each group starts in a panel. Null if they are all of one size.
  const int32_t* first_sheets;
  Panels a;
  Panels b;
};

// The thread blocks that multiply sheets on the current device, or 0 if it cannot.
Error FindSheetBlocks(int& blocks);
Error DecodePanels(const Pass& pass, bool of_b, Stream stream);
Error MultiplyPanels(const Pass& pass, int blocks, Stream stream);

}  // namespace mxq::gpu::tensor_cores
