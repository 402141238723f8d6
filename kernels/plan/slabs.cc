#include "mxq/kernels/plan/slabs.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "mxq/kernels/format/activation.h"

namespace mxq {
namespace {

constexpr int64_t kNeverCut = kMaxTiledRows;

int64_t BytesOfRow(const Plan& plan, int64_t cols) {
  return plan.ForPiece({1}, cols).total_bytes();
}

int64_t LargestGroup(const Plan& plan) { return std::ranges::max(plan.encoding().group_rows); }

int64_t RowStep(const Plan& plan, Cuts cuts) {
  const bool needs_joining =
      plan.Writes(Part::kDbias) || plan.Writes(Part::kMaxima) || HasStripedScales(plan);
  if (cuts == Cuts::kIndependent && needs_joining) return kNeverCut;
  if (plan.Writes(Part::kTensorScales)) return kNeverCut;  // It has to see all of a group first.
  if (plan.format().block.cols == kWholeRow) return 1;
  return std::max(kBandRows, PaddingOf(plan.encoding().scale_layout));
}

}  // namespace

bool HasStripedScales(const Plan& plan) {
  return plan.can_be_cut() && HasColwise(plan.encoding().direction) &&
         plan.encoding().scale_layout != ScaleLayout::kCompact;
}

int64_t LargestStripedBytes(const Plan& plan) {
  return HasStripedScales(plan) ? plan.GroupBytes(Part::kColwiseScales, LargestGroup(plan)) : 0;
}

Slab WholeSlab(Plan plan) {
  Slab slab = {.plan = std::move(plan)};
  for (const Part part : kAllParts) slab.extents[part].run_bytes = slab.plan.bytes(part);
  return slab;
}

SlabCutter::SlabCutter(const Plan& plan, int64_t target_bytes, Cuts cuts)
    : plan_(plan),
      target_bytes_(target_bytes),
      total_bytes_(plan.total_bytes()),
      row_step_(RowStep(plan, cuts)),
      cuts_blocks_(plan.has_free_blocks() && row_step_ != kNeverCut &&
                   !plan.Reads(Part::kColumnWeights)),
      max_slab_bytes_(total_bytes_) {
  if (!plan.can_be_cut()) return;
  const int64_t block = plan.format().block.cols;
  const int64_t least = cuts_blocks_ ? BytesOfRow(plan, std::min(block, plan.cols()))
                                     : GroupCost(std::min(row_step_, LargestGroup(plan)));
  max_slab_bytes_ = std::min(total_bytes_, std::max(target_bytes, least));
}

bool SlabCutter::done() const {
  if (plan_.output_bytes() == 0) return true;
  return plan_.plain() ? value_ == plan_.rows() * plan_.cols() : group_ == plan_.group_count();
}

Slab SlabCutter::Next() {
  if (plan_.plain()) return NextBlocks(plan_.rows());
  if (!plan_.can_be_cut()) {
    group_ = plan_.group_count();
    return WholeSlab(plan_);
  }
  const int64_t rows = plan_.encoding().group_rows[group_];
  if (FitsWhole(rows)) return NextGroups();
  return cuts_blocks_ ? NextBlocks(rows) : NextPiece();
}

// Whole rows if one fits, and otherwise whole blocks of one row.
Slab SlabCutter::NextBlocks(int64_t rows_in_all) {
  const int64_t row_bytes = BytesOfRow(plan_, plan_.cols());
  int64_t rows = 1;
  int64_t cols = plan_.cols();
  if (row_bytes <= target_bytes_) {
    rows = std::min(target_bytes_ / row_bytes, rows_in_all - value_ / cols);
  } else {
    const int64_t block = plan_.format().block.cols;
    const int64_t blocks = std::max<int64_t>(1, target_bytes_ / BytesOfRow(plan_, block));
    cols = std::min(blocks * block, cols - value_ % cols);
  }
  const bool is_first = std::exchange(value_, value_ + rows * cols) == 0;
  return Place(plan_.ForPiece({rows}, cols),
               plan_.plain() ? Piece::kWholeGroups
                             : EndPiece(is_first, value_ == rows_in_all * plan_.cols()));
}

Slab SlabCutter::NextGroups() {
  const std::vector<int64_t>& all = plan_.encoding().group_rows;
  std::vector<int64_t> taken;
  for (int64_t cost = 0; group_ < std::ssize(all); ++group_) {
    cost += GroupCost(all[group_]);
    if (cost > target_bytes_ && !taken.empty()) break;
    taken.push_back(all[group_]);
  }
  return Place(plan_.ForPiece(std::move(taken), plan_.cols()), Piece::kWholeGroups);
}

Slab SlabCutter::NextPiece() {
  const int64_t group_rows = plan_.encoding().group_rows[group_];
  const int64_t first_row = row_in_group_;
  const int64_t steps = std::max<int64_t>(1, target_bytes_ / GroupCost(row_step_));
  const int64_t rows = std::min(steps * row_step_, group_rows - first_row);
  row_in_group_ += rows;
  Slab slab = Place(plan_.ForPiece({rows}, plan_.cols()),
                    EndPiece(first_row == 0, row_in_group_ == group_rows));
  if (HasStripedScales(plan_)) {
    const ScaleLayout layout = plan_.encoding().scale_layout;
    const BlockShape block = plan_.format().block;
    const ScaleGrid group = ScaleGrid::Colwise(layout, group_rows, plan_.cols(), block);
    const int64_t stripe = group.stripe_lines();
    const int64_t first_block = first_row / block.cols;
    Extent& extent = slab.extents[Part::kColwiseScales];
    const int64_t group_offset = extent.offset - first_block * group.lines();
    extent = {.offset = group_offset + first_block * stripe,
              .run_bytes = stripe * ScaleGrid::Colwise(layout, rows, plan_.cols(), block).blocks(),
              .runs = group.lines() / stripe,
              .stride = stripe * group.blocks()};
  }
  return slab;
}

Piece SlabCutter::EndPiece(bool is_first, bool is_last) {
  if (!is_last) return is_first ? Piece::kFirst : Piece::kMiddle;
  value_ = row_in_group_ = 0;
  ++group_;
  return Piece::kLast;
}

// Puts each part of `plan` right after that of the slab before. Pieces share what is their group's.
Slab SlabCutter::Place(Plan plan, Piece piece) {
  Slab slab = WholeSlab(std::move(plan));
  slab.piece = piece;
  for (const Part part : kAllParts) {
    slab.extents[part].offset = offsets_[part];
    if (slab.ends_group() || !IsOfGroups(part)) offsets_[part] += slab.plan.bytes(part);
  }
  return slab;
}

// At least what a group adds to the total bytes of a slab.
int64_t SlabCutter::GroupCost(int64_t rows) const {
  const int64_t bands = BandCount(plan_.encoding().scale_layout, rows);
  int64_t cost = bands * plan_.GroupBytes(Part::kDbias, kBandRows) + 2 * kTableBytesPerGroup;
  cost +=
      CeilDiv(plan_.cols(), kGradientRunCols) * plan_.GroupBytes(Part::kRowWeightsGradient, rows);
  for (const Part part : kAllParts) cost += plan_.GroupBytes(part, rows);
  return cost;
}

bool SlabCutter::FitsWhole(int64_t rows) const {
  const bool is_least = cuts_blocks_ ? rows * plan_.cols() == 0 : rows <= row_step_;
  return is_least || GroupCost(rows) <= target_bytes_ || !needs_several_slabs();
}

}  // namespace mxq
