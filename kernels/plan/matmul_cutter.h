// Cutting a matmul into pieces: smaller matmuls whose products, one after the other, are the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/matmul_input.h"

namespace mxq {

// Each of its inputs, and its product, is one range of the whole's.
struct MatmulPiece {
  MatmulPlan plan;
  PerMatmulInput<int64_t> offsets;
  int64_t product_offset = 0;
};

// A piece is some whole groups or, if rowwise, some rows of one group of `a` with all of that group
// of `b`. No sum is split between pieces, and a plan that cannot be cut is one piece. A copy goes
// on from where the original stood.
class MatmulCutter {
 public:
  // Inputs and product: much more than a call costs, and little to hold or to lose.
  static constexpr int64_t kTargetBytes = 128 << 20;

  // `plan` must outlive the cutter.
  explicit MatmulCutter(const MatmulPlan& plan) : plan_(&plan) {}

  bool done() const { return std::cmp_equal(group_, plan_->group_count()); }

  // Its inputs and product take at most half of `room`, and at most kTargetBytes, where that wastes
  // no work. They pass `room` only if the least that can be cut does. Requires !done().
  MatmulPiece Next(int64_t room);

 private:
  MatmulPiece NextGroups(int64_t target_bytes);
  MatmulPiece NextRows(int64_t target_bytes, int64_t room);
  MatmulPiece Place(std::vector<int64_t> a_rows, std::vector<int64_t> b_rows, bool ends_group);
  int64_t BytesFor(int64_t a_rows, int64_t b_rows) const;
  int64_t GroupBytes(size_t group) const;

  const MatmulPlan* plan_;

  // The next piece's start.
  size_t group_ = 0;
  int64_t row_in_group_ = 0;
  PerMatmulInput<int64_t> offsets_;
  int64_t product_offset_ = 0;
};

}  // namespace mxq
