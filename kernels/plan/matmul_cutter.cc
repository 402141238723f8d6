#include "mxq/kernels/plan/matmul_cutter.h"

#include <algorithm>
#include <utility>

#include "mxq/kernels/plan/operand.h"

namespace mxq {
namespace {

// Rowwise scales concatenate at multiples of this, in every layout.
constexpr int64_t kRowStep = 256;

int64_t RowsOf(const OperandPlan& operand, size_t group) {
  return operand.encoding().group_rows[group];
}

int64_t OperandBytes(const OperandPlan& operand, int64_t rows) {
  return operand.parts().GroupBytes(operand.data_part(), rows) +
         operand.parts().GroupBytes(operand.scales_part(), rows) +
         operand.parts().GroupBytes(Part::kTensorScales, rows);
}

Encoding PieceOf(const OperandPlan& operand, std::vector<int64_t> group_rows) {
  return operand.parts().ForPiece(std::move(group_rows), operand.cols()).encoding();
}

}  // namespace

MatmulPiece MatmulCutter::Next(int64_t room) {
  if (!plan_->can_be_cut()) {
    group_ = plan_->group_count();
    return {*plan_};
  }
  const int64_t target_bytes = std::min(room / 2, kTargetBytes);
  const bool cuts_group = plan_->direction() == Direction::kRowwise &&
                          (row_in_group_ > 0 || GroupBytes(group_) > target_bytes);
  return cuts_group ? NextRows(target_bytes, room) : NextGroups(target_bytes);
}

MatmulPiece MatmulCutter::NextGroups(int64_t target_bytes) {
  std::vector<int64_t> a_rows;
  std::vector<int64_t> b_rows;
  for (int64_t bytes = 0; !done(); ++group_) {
    bytes += GroupBytes(group_);
    if (bytes > target_bytes && !a_rows.empty()) break;
    a_rows.push_back(RowsOf(plan_->a(), group_));
    b_rows.push_back(RowsOf(plan_->b(), group_));
  }
  return Place(std::move(a_rows), std::move(b_rows), /*ends_group=*/true);
}

MatmulPiece MatmulCutter::NextRows(int64_t target_bytes, int64_t room) {
  const int64_t b_rows = RowsOf(plan_->b(), group_);
  const int64_t b_bytes = BytesFor(/*a_rows=*/0, b_rows);
  const int64_t step_bytes = std::max<int64_t>(BytesFor(kRowStep, b_rows) - b_bytes, 1);
  // Each piece takes `b` again, so that should be no more than half of it.
  const int64_t bytes = std::min(std::max(target_bytes, 2 * b_bytes), room);
  const int64_t steps = std::max<int64_t>((bytes - b_bytes) / step_bytes, 1);
  const int64_t rows_left = RowsOf(plan_->a(), group_) - row_in_group_;
  const int64_t rows = std::min(steps * kRowStep, rows_left);
  const bool ends_group = rows == rows_left;
  row_in_group_ = ends_group ? 0 : row_in_group_ + rows;
  if (ends_group) ++group_;
  return Place({rows}, {b_rows}, ends_group);
}

MatmulPiece MatmulCutter::Place(std::vector<int64_t> a_rows, std::vector<int64_t> b_rows,
                                bool ends_group) {
  // It is no larger than the whole, so it is valid too.
  MatmulPlan plan = *MatmulPlan::Create({PieceOf(plan_->a(), std::move(a_rows)),
                                         PieceOf(plan_->b(), std::move(b_rows)), plan_->dtype(),
                                         plan_->a().unquantized()});
  MatmulPiece piece = {std::move(plan), offsets_, product_offset_};
  for (const MatmulInput input : plan_->inputs()) {
    const Operand operand = OperandOf(piece.plan, input);
    if (ends_group || operand.tensor == &piece.plan.a().parts()) offsets_[input] += operand.bytes();
  }
  product_offset_ += piece.plan.product_bytes();
  return piece;
}

int64_t MatmulCutter::BytesFor(int64_t a_rows, int64_t b_rows) const {
  const OperandPlan& a = plan_->a();
  const OperandPlan& b = plan_->b();
  const int64_t values =
      (plan_->direction() == Direction::kRowwise ? a_rows : a.cols()) * plan_->product().cols();
  return OperandBytes(a, a_rows) + OperandBytes(b, b_rows) + values * SizeOf(plan_->dtype());
}

int64_t MatmulCutter::GroupBytes(size_t group) const {
  return BytesFor(RowsOf(plan_->a(), group), RowsOf(plan_->b(), group));
}

}  // namespace mxq
