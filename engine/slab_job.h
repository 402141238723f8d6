// A slab laid out in staging memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "mxq/engine/devices/device.h"
#include "mxq/engine/memory/staging.h"
#include "mxq/base/copy.h"
#include "mxq/kernels/plan/slabs.h"

namespace mxq {

// Parts that live in device memory of their own, and so are not staged. Null for the others.
using ResidentParts = PerPart<std::byte*>;

class StagedSlab {
 public:
  // The staging for any slab whose staged parts and workspace take `slab_bytes`.
  static int64_t BytesFor(int64_t slab_bytes);

  // In `staging`, from `offset` on.
  StagedSlab(Slab slab, const StagingPool::Reservation& staging, int64_t offset,
             const ResidentParts& resident = {});

  const Slab& slab() const { return slab_; }

  // The host's copies of staged parts. Outputs are there once the job has run.
  std::span<std::byte> bytes(Part part) const;
  const Statistics& statistics() const;
  const float* band_sums() const;  // Of a piece of a group only.

  // Of the inputs, by the host's cores.
  Reuse reuse() const { return host_ == device_ ? Reuse::kSoon : Reuse::kNever; }

  // Reads this slab's share of an input.
  absl::Status Fill(Part part, const Source& source) const;

  // Uploads the inputs, runs the slab and downloads its results. It points into this object.
  Job MakeJob() const;

 private:
  Slab slab_;
  std::byte* host_;
  std::byte* device_;
  ResidentParts resident_;
  // Statistics are at offset 0.
  PerPart<int64_t> offsets_;
  int64_t workspace_offset_;
};

}  // namespace mxq
