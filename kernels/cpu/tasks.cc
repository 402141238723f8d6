#include "mxq/kernels/cpu/tasks.h"

#include <algorithm>
#include <memory>

#include "hwy/targets.h"
#include "mxq/kernels/cpu/groups.h"
#include "mxq/kernels/cpu/kernels.h"
#include "mxq/kernels/cpu/tensor_scales.h"
#include "mxq/kernels/format/activation.h"
#include "mxq/kernels/plan/dbias_sum.h"
#include "mxq/kernels/plan/tails.h"

namespace mxq::cpu {
namespace {

constexpr int64_t kBlocksPerTask = 8192;

int64_t BlockCount(const Plan& plan) { return plan.rows() * CeilDiv(plan.cols(), kBlockSize); }

int64_t TileCols(const Plan& plan) {
  return plan.format().block.cols == kWholeRow ? kMaxTiledCols : kTileCols;
}

// A row has a scale of its own even if it is empty.
int64_t TilesPerBand(const Plan& plan) {
  return plan.format().block.cols == kWholeRow ? 1 : CeilDiv(plan.cols(), kTileCols);
}

BlockRange BlocksOf(const Plan& plan, int64_t task) {
  return {task * kBlocksPerTask, std::min((task + 1) * kBlocksPerTask, BlockCount(plan))};
}

Tile TileOf(const Plan& plan, const Groups& groups, int64_t task) {
  const int64_t band = task / TilesPerBand(plan);
  const int index = groups.IndexOfBand(band);
  const Group& group = groups.all()[index];
  const int64_t first_row = (band - group.first_band) * kBandRows;
  const int64_t first_col = task % TilesPerBand(plan) * kTileCols;
  return {.group = group,
          .group_index = index,
          .band = band,
          .first_row = first_row,
          .first_col = first_col,
          .rows = static_cast<int>(std::clamp<int64_t>(group.rows - first_row, 0, kBandRows)),
          .cols = static_cast<int>(std::min<int64_t>(plan.cols() - first_col, TileCols(plan)))};
}

template <typename Work>
Statistics Run(const Plan& plan, const Buffers& buffers, const Work& work) {
  if (plan.operation() == Operation::kQuantize) return Quantize(plan, buffers, work);
  Dequantize(plan, buffers, work);
  return {};
}

Statistics RunTile(const Plan& plan, const Buffers& buffers, const Tile& tile, float tensor_scale) {
  if (plan.encoding().format == Format::kMxfp8) return Run(plan, buffers, tile);
  if (plan.operation() == Operation::kQuantize) {
    return plan.format().is_fp4() ? QuantizeFp4(plan, buffers, tile, tensor_scale)
                                  : QuantizeFloatScaled(plan, buffers, tile);
  }
  DequantizeByFactors(plan, buffers, tile, tensor_scale);
  return {};
}

void SumDbias(const Plan& plan, const Buffers& buffers, const Groups& groups) {
  const auto* band_sums = static_cast<const float*>(buffers.workspace);
  auto* dbias = static_cast<float*>(buffers.outputs[Part::kDbias]);
  DbiasSum sum(plan.cols());
  for (const Group& group : groups.all()) {
    sum.Add(band_sums + group.first_band * plan.cols(),
            BandCount(plan.encoding().scale_layout, group.rows));
    sum.Finish(dbias);
    dbias += plan.cols();
  }
}

void SumWeightsGradient(const Plan& plan, const Buffers& buffers, int64_t rows) {
  DbiasSum sum(rows);
  for (int64_t run = 0; run < CeilDiv(plan.cols(), kGradientRunCols); ++run) {
    sum.Add(GradientSumsOf(plan, buffers) + run * plan.rows(), /*bands=*/1);
  }
  sum.Finish(static_cast<float*>(buffers.outputs[Part::kRowWeightsGradient]));
}

// A product, and the tables that it points to.
struct PlacedProduct {
  PlacedProduct(const MatmulPlan& plan, const MatmulBuffers& buffers)
      : a(plan.a().parts(), buffers.groups),
        b(plan.b().parts(), buffers.groups),
        product(plan.Bind(buffers)) {
    product.a.groups = a.all().data();
    product.b.groups = b.all().data();
    for (const Group& group : a.all()) {
      const int lines = product.a.FactorOf(group).lines;
      first_bands.push_back(first_bands.back() + CeilDiv(lines, kBandRows));
    }
    product.band_lines = kBandRows;
    product.first_bands = first_bands.data();
  }

  const Groups a;
  const Groups b;
  std::vector<int32_t> first_bands = {0};
  Product product;
};

}  // namespace

Tasks TasksOf(const Plan& plan, const Buffers& buffers) {
  if (plan.plain()) {
    return {CeilDiv(BlockCount(plan), kBlocksPerTask),
            [&plan, buffers](int64_t task) { return Run(plan, buffers, BlocksOf(plan, task)); }};
  }
  const auto groups = std::make_shared<const Groups>(plan, buffers.inputs[Part::kGroups]);
  const auto scales = std::make_shared<GroupScales>(plan, buffers);
  const int64_t tiles = groups->past().first_band * TilesPerBand(plan);
  const int64_t seeking = scales->are_sought() ? tiles : 0;
  const auto run = [=, &plan](int64_t task) {
    const Tile tile = TileOf(plan, *groups, task % tiles);
    if (task >= seeking) return RunTile(plan, buffers, tile, (*scales)[tile.group_index]);
    scales->Raise(tile.group_index, FindLargest(plan, buffers, tile));
    return Statistics();
  };
  const auto finish = [=, &plan] {
    scales->Store(plan, buffers);
    if (plan.bytes(Part::kDbias) > 0) SumDbias(plan, buffers, *groups);
    if (plan.bytes(Part::kRowWeightsGradient) > 0) {
      SumWeightsGradient(plan, buffers, groups->past().first_row);
    }
    groups->Clear(TailsOf(plan, buffers));
    return Statistics{.wrong_groups = groups->wrong()};
  };
  if (plan.Writes(Part::kMaxima)) return {tiles, run, finish};
  return {seeking + tiles, run, finish, /*first_pass=*/seeking};
}

Tasks TasksOf(const MatmulPlan& plan, const MatmulBuffers& buffers) {
  const auto placed = std::make_shared<const PlacedProduct>(plan, buffers);
  const auto run = [&plan, placed](int64_t task) {
    Multiply(placed->product, plan.a().encoding().element, plan.b().encoding().element, task);
    return Statistics();
  };
  const auto finish = [&plan, buffers, placed] {
    placed->a.Clear(TailsOf(plan, buffers));
    return Statistics{.wrong_groups = placed->a.wrong()};
  };
  return {placed->first_bands.back() * CeilDiv(plan.product().cols(), kTileLines), run, finish};
}

const char* SimdTargetName() {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets.empty() ? "portable" : hwy::TargetName(targets.front());
}

}  // namespace mxq::cpu
