// A slab and its staged job, whose operands it finds by their parts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "mxq/engine/memory/staged_job.h"
#include "mxq/kernels/plan/slabs.h"

namespace mxq {

class SlabJob {
 public:
  SlabJob(Slab slab, const StagingPool::Reservation& staging, int64_t offset)
      : slab_(std::move(slab)), staged_(slab_.plan, staging, offset) {}
  SlabJob(const SlabJob&) = delete;
  SlabJob& operator=(const SlabJob&) = delete;

  const Slab& slab() const { return slab_; }
  const StagedJob& staged() const { return staged_; }

  std::span<std::byte> bytes(Part part) const;
  const float* band_sums() const;  // Of a piece of a group only.

  // Reads this slab's share of an input.
  absl::Status Fill(Part part, const Source& source) const;

  Job MakeJob() const;

 private:
  const Slab slab_;
  const StagedJob staged_;
};

}  // namespace mxq
