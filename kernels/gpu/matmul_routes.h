// What a product would take on each of the ways to compute it. None of this depends on the device,
// so that a plan's sums are split alike everywhere. Not installed.
#pragma once

#include <cstdint>
#include <optional>

#include "mxq/kernels/plan/matmul_plan.h"

namespace mxq::gpu {

int64_t MostBands(const MatmulPlan& plan, int band_lines);

struct OnChipRoute {
  int band_lines;
  int splits;
  int64_t scratch_bytes;
};

OnChipRoute RouteOnChip(const MatmulPlan& plan, int widest_band);

// Every batch of the panels of `a` meets every batch of those of `b`.
struct SheetsRoute {
  struct Operand {
    int panels;
    int batch;
  };

  int64_t panel_bytes() const;
  int64_t scratch_bytes() const { return (a.batch + b.batch) * panel_bytes(); }

  int panel_sheets;
  Operand a;
  Operand b;
};

// None if the product is quicker on chip, or if too few panels fit.
std::optional<SheetsRoute> RouteBySheets(const MatmulPlan& plan);

}  // namespace mxq::gpu
