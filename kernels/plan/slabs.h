// Cutting a plan into slabs: smaller plans whose results, put together, are the same bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mxq/kernels/plan/part.h"
#include "mxq/kernels/plan/plan.h"

namespace mxq {

// Where a slab's bytes of a part stand in the whole tensor's: `runs` runs of `run_bytes`, `stride`
// apart. There is one run, except for padded colwise scales in a piece of a group.
struct Extent {
  int64_t offset = 0;
  int64_t run_bytes = 0;
  int64_t runs = 1;
  int64_t stride = 0;

  int64_t RunOffset(int64_t run) const { return offset + run * stride; }
  int64_t end() const { return RunOffset(runs - 1) + run_bytes; }
};

// A slab holds whole groups, or one piece of a group that is too large for a slab. The outputs of
// whole groups concatenate. So do those of pieces, but for dbias, maxima and padded colwise scales.
enum class Piece : uint8_t { kWholeGroups, kFirst, kMiddle, kLast };

struct Slab {
  Plan plan;
  PerPart<Extent> extents;
  Piece piece = Piece::kWholeGroups;

  bool ends_group() const { return piece == Piece::kWholeGroups || piece == Piece::kLast; }
};

// All of `plan`, uncut.
Slab WholeSlab(Plan plan);

// Whether `plan` has colwise scales that interleave across the pieces of a group.
bool HasStripedScales(const Plan& plan);

// The striped scales of the largest group, or 0 if there are none.
int64_t LargestStripedBytes(const Plan& plan);

enum class Cuts : uint8_t {
  kAnywhere,
  kIndependent,  // Never so that outputs need joining: each extent is one run of its own.
};

class SlabCutter {
 public:
  // A slab's inputs, outputs and workspace take at most `target_bytes`, unless the least that can
  // be cut takes more, which may be all of it. `plan` must outlive the cutter.
  SlabCutter(const Plan& plan, int64_t target_bytes, Cuts cuts = Cuts::kAnywhere);

  // No slab takes more than this.
  int64_t max_slab_bytes() const { return max_slab_bytes_; }
  bool needs_several_slabs() const { return max_slab_bytes_ < total_bytes_; }

  bool done() const;
  Slab Next();  // Requires !done().

 private:
  Slab NextBlocks(int64_t rows_in_all);
  Slab NextGroups();
  Slab NextPiece();
  Piece EndPiece(bool is_first, bool is_last);
  Slab Place(Plan plan, Piece piece);
  int64_t GroupCost(int64_t rows) const;
  bool FitsWhole(int64_t rows) const;

  const Plan& plan_;
  const int64_t target_bytes_;
  const int64_t total_bytes_;
  const int64_t row_step_;  // Groups are cut at multiples of this.
  const bool cuts_blocks_;  // Or else at any block.
  int64_t max_slab_bytes_;

  // The next slab's start: a value or a row of a group. A plain plan counts as one group.
  int64_t value_ = 0;
  int64_t group_ = 0;
  int64_t row_in_group_ = 0;
  PerPart<int64_t> offsets_;
};

}  // namespace mxq
