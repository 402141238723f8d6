// Where a Pass keeps each value.
#pragma once

#include <cstdint>

#include "mxq/kernels/gpu/tensor_cores/launchers.h"
#include "mxq/kernels/gpu/values.cuh"

namespace mxq::gpu::tensor_cores {

// Eight values of a line.
using SheetRun = Values<Dtype::kBf16>;
inline constexpr int kLineRuns = kSheetDepth / SheetRun::kItems;

// A line is 128 bytes, whose runs are swizzled as wgmma reads them without a bank conflict.
struct Sheet {
  MXQ_DEVICE SheetRun& at(uint32_t slot, uint32_t run) {
    return runs[slot][run ^ slot % kLineRuns];
  }

  SheetRun runs[kSheetLines][kLineRuns];
};
static_assert(sizeof(Sheet) == kSheetBytes);

// A thread gets the sums of two slots in every eight. Lines of `b` take their slots so that, in
// every 32, those are eight adjoining columns of the product.
MXQ_DEVICE uint32_t SlotOfBLine(uint32_t line) {
  return line / 32 * 32 + line % 8 / 2 * 8 + line % 32 / 8 * 2 + line % 2;
}

MXQ_DEVICE int SheetsOf(int depth) { return CeilDiv(depth, kSheetDepth); }

// Where a group starts in a panel.
MXQ_DEVICE int FirstSheetOf(const Pass& pass, int group) {
  if (!pass.product.a.colwise) return 0;
  return pass.first_sheets != nullptr ? pass.first_sheets[group]
                                      : group * SheetsOf(pass.product.a.group_rows);
}

MXQ_DEVICE Sheet* SheetsIn(const Pass& pass, const Panels& panels, int panel) {
  return reinterpret_cast<Sheet*>(panels.sheets) +
         int64_t{panel - panels.first} * pass.panel_sheets;
}

// Those of one group.
MXQ_HOST_DEVICE constexpr int PanelsOfB(const Product& product) {
  return CeilDiv(product.cols, kSheetLines);
}

}  // namespace mxq::gpu::tensor_cores
