#include "mxq/kernels/gpu/matmul_routes.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/gpu/launch_groups.h"
#include "mxq/kernels/gpu/tensor_cores/launchers.h"

namespace mxq::gpu {
namespace {

using namespace tensor_cores;  // NOLINT(google-build-using-namespace): these are their constants.

constexpr int kMultiprocessors = 132;  // An H100's.

// Of a grouped `b`, most batches have nothing for most of `a`'s, and yet cost two launches.
constexpr int kMostGroupedPasses = 64;

bool IsColwise(const MatmulPlan& plan) { return plan.direction() == Direction::kColwise; }

// In the groups that have any.
int64_t MeanRows(const MatmulPlan& plan) {
  const int64_t filled = plan.group_count() - absl::c_count(plan.a().encoding().group_rows, 0);
  return plan.a().rows() / std::max<int64_t>(filled, 1);
}

int64_t MeanLinesOfA(const MatmulPlan& plan) {
  return IsColwise(plan) ? plan.a().cols() : MeanRows(plan);
}
int64_t MeanDepth(const MatmulPlan& plan) {
  return IsColwise(plan) ? MeanRows(plan) : plan.a().cols();
}

// Decoding to memory pays once each value is used often enough, and every cluster has a tile. Lines
// that run down are slower to decode on chip.
bool SuitsSheets(const MatmulPlan& plan) {
  const int64_t a_lines = MeanLinesOfA(plan);
  const int64_t b_lines = plan.product().cols();
  const int64_t least_uses = plan.b().encoding().direction == Direction::kColwise ? 400 : 800;
  return a_lines * b_lines >= least_uses * (a_lines + b_lines) && MeanDepth(plan) > 0 &&
         plan.product_values() >= int64_t{kMultiprocessors} / 2 * kSheetLines * kSheetLines * 3 / 4;
}

}  // namespace

int64_t MostBands(const MatmulPlan& plan, int band_lines) {
  if (IsColwise(plan)) return plan.group_count() * CeilDiv(plan.a().cols(), band_lines);
  return MostUnits(plan.a().parts(), {.rows = band_lines});
}

OnChipRoute RouteOnChip(const MatmulPlan& plan, int widest_band) {
  const int band_lines = MeanLinesOfA(plan) > kNarrow * 3 / 2 ? widest_band : kNarrow;
  const int64_t tiles = MostBands(plan, band_lines) * CeilDiv(plan.product().cols(), kBLines);
  const int64_t places = kMultiprocessors * (band_lines == kNarrow ? 2 : 1);
  const int64_t steps = CeilDiv(MeanDepth(plan), kSplitStep);
  // A share is worth its sum from two steps on. No more are taken than leave each as long.
  const int64_t most = std::min(places / std::max<int64_t>(tiles, 1), steps / 2);
  if (most <= 1) return {band_lines, 1, 0};
  const auto splits = static_cast<int>(CeilDiv(steps, CeilDiv(steps, most)));
  return {band_lines, splits, splits * plan.product_values() * SizeOf(Dtype::kF32)};
}

int64_t SheetsRoute::panel_bytes() const { return int64_t{panel_sheets} * kSheetBytes; }

std::optional<SheetsRoute> RouteBySheets(const MatmulPlan& plan) {
  if (!SuitsSheets(plan)) return std::nullopt;
  const bool colwise = IsColwise(plan);
  const int64_t sheets = colwise ? MostUnits(plan.a().parts(), {.rows = kSheetDepth})
                                 : CeilDiv(plan.a().cols(), kSheetDepth);
  const int64_t of_a = MostBands(plan, kSheetLines) / (colwise ? plan.group_count() : 1);
  const int64_t of_b =
      CeilDiv(plan.product().cols(), kSheetLines) * (colwise ? 1 : plan.group_count());
  const int64_t room = kMaxScratchBytes / kSheetBytes / sheets;
  if (room < std::min<int64_t>(of_a + of_b, 8)) return std::nullopt;

  const int64_t a_passes = CeilDiv(of_a, std::max(room / 2, room - of_b));
  const int64_t a_batch = CeilDiv(of_a, a_passes);
  const int64_t b_passes = CeilDiv(of_b, room - a_batch);
  if (!colwise && plan.group_count() > 1 && a_passes * b_passes > kMostGroupedPasses)
    return std::nullopt;
  return SheetsRoute{static_cast<int>(sheets),
                     {static_cast<int>(of_a), static_cast<int>(a_batch)},
                     {static_cast<int>(of_b), static_cast<int>(CeilDiv(of_b, b_passes))}};
}

}  // namespace mxq::gpu
