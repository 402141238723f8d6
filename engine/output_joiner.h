// From the outputs of slabs to the outputs of their tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "mxq/engine/slab_job.h"
#include "mxq/kernels/plan/dbias_sum.h"

namespace mxq {

struct Chunk {
  Part part;
  int64_t offset;
  std::span<const std::byte> bytes;
};

// Most outputs pass straight through. When a group spans slabs, its dbias, its maximum and its
// striped scales are kept here until its last piece.
class OutputJoiner {
 public:
  // The memory that a joiner needs for striped scales.
  static int64_t HeldBytes(const Plan& plan, const SlabCutter& cutter);

  OutputJoiner(const Plan& plan, std::byte* held);

  // Whether joining `slab` overwrites chunks that were returned before.
  static bool Overwrites(const Slab& slab);

  // What `job` completes, none of it empty. Slabs come in order. The chunks point into `job`
  // or into the held memory.
  std::vector<Chunk> Join(const SlabJob& job);

 private:
  Chunk JoinDbias(const SlabJob& job);
  Chunk JoinMaxima(const SlabJob& job);
  Chunk JoinStripedScales(const SlabJob& job);

  DbiasSum dbias_;
  float maximum_ = 0;
  std::byte* held_;
  int64_t held_offset_ = 0;  // Where the held group starts in its part.
};

}  // namespace mxq
