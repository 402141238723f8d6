#include "mxq/kernels/cpu/tasks.h"

#include <algorithm>

#include "hwy/targets.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/plan/dbias_sum.h"

namespace mxq::cpu {
namespace {

constexpr int64_t kBlocksPerTask = 8192;

int64_t BlockCount(const Plan& plan) { return plan.rows() * CeilDiv(plan.cols(), kBlockSize); }

int64_t TilesPerBand(const Plan& plan) { return CeilDiv(plan.cols(), kTileCols); }

BlockRange BlocksOf(const Plan& plan, int64_t task) {
  return {task * kBlocksPerTask, std::min((task + 1) * kBlocksPerTask, BlockCount(plan))};
}

Tile TileOf(const Plan& plan, int64_t task) {
  const int64_t band = task / TilesPerBand(plan);
  // The last group that starts at or before this band, since empty ones start there too.
  const Group group = *std::prev(std::partition_point(
      plan.groups().begin(), plan.groups().end(),
      [band](const Group& candidate) { return candidate.first_band <= band; }));
  const int64_t first_row = (band - group.first_band) * kBandRows;
  const int64_t first_col = task % TilesPerBand(plan) * kTileCols;
  return {.group = group,
          .band = band,
          .first_row = first_row,
          .first_col = first_col,
          .rows = static_cast<int>(std::clamp<int64_t>(group.rows - first_row, 0, kBandRows)),
          .cols = static_cast<int>(std::min<int64_t>(plan.cols() - first_col, kTileCols))};
}

template <typename Work>
Statistics Run(const Plan& plan, const Buffers& buffers, const Work& work) {
  if (plan.operation() == Operation::kQuantize) return Quantize(plan, buffers, work);
  Dequantize(plan, buffers, work);
  return {};
}

}  // namespace

int64_t TaskCount(const Plan& plan) {
  return plan.plain() ? CeilDiv(BlockCount(plan), kBlocksPerTask)
                      : plan.bands() * TilesPerBand(plan);
}

Statistics RunTask(const Plan& plan, const Buffers& buffers, int64_t task) {
  return plan.plain() ? Run(plan, buffers, BlocksOf(plan, task))
                      : Run(plan, buffers, TileOf(plan, task));
}

void FinishTasks(const Plan& plan, const Buffers& buffers) {
  if (plan.bytes(Part::kDbias) == 0) return;
  const auto* band_sums = static_cast<const float*>(buffers.workspace);
  auto* dbias = static_cast<float*>(buffers.outputs[Part::kDbias]);
  DbiasSum sum(plan.cols());
  for (const Group& group : plan.groups()) {
    sum.Add(band_sums + group.first_band * plan.cols(),
            BandCount(plan.encoding().scale_layout, group.rows));
    sum.Finish(dbias);
    dbias += plan.cols();
  }
}

const char* SimdTargetName() {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets.empty() ? "portable" : hwy::TargetName(targets.front());
}

}  // namespace mxq::cpu
