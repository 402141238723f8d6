#include "mxq/engine/output_joiner.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mxq {

int64_t OutputJoiner::HeldBytes(const Plan& plan, const SlabCutter& cutter) {
  const bool holds = plan.operation() == Operation::kQuantize && cutter.needs_several_slabs();
  return holds ? LargestStripedBytes(plan) : 0;
}

OutputJoiner::OutputJoiner(const Plan& plan, std::byte* held)
    : dbias_(plan.Writes(Part::kDbias) ? plan.cols() : 0), held_(held) {}

bool OutputJoiner::Overwrites(const Slab& slab) {
  return slab.piece == Piece::kFirst && HasStripedScales(slab.plan);
}

std::vector<Chunk> OutputJoiner::Join(const SlabJob& job) {
  const Slab& slab = job.slab();
  const bool is_piece = slab.piece != Piece::kWholeGroups;
  std::vector<Chunk> chunks;
  for (const Part part : slab.plan.outputs()) {
    if (is_piece && part == Part::kDbias) {
      chunks.push_back(JoinDbias(job));
    } else if (is_piece && part == Part::kMaxima) {
      chunks.push_back(JoinMaxima(job));
    } else if (is_piece && part == Part::kColwiseScales && HasStripedScales(slab.plan)) {
      chunks.push_back(JoinStripedScales(job));
    } else {
      chunks.push_back({part, slab.extents[part].offset, job.bytes(part)});
    }
  }
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.bytes.empty(); });
  return chunks;
}

Chunk OutputJoiner::JoinDbias(const SlabJob& job) {
  const Slab& slab = job.slab();
  dbias_.Add(job.band_sums(), slab.plan.bands());
  if (!slab.ends_group()) return {};
  const std::span<std::byte> dbias = job.bytes(Part::kDbias);
  dbias_.Finish(reinterpret_cast<float*>(dbias.data()));
  return {Part::kDbias, slab.extents[Part::kDbias].offset, dbias};
}

Chunk OutputJoiner::JoinMaxima(const SlabJob& job) {
  const std::span<std::byte> bytes = job.bytes(Part::kMaxima);
  float& maximum = *reinterpret_cast<float*>(bytes.data());
  maximum_ = std::max(maximum_, maximum);
  if (!job.slab().ends_group()) return {};
  maximum = std::exchange(maximum_, 0);
  return {Part::kMaxima, job.slab().extents[Part::kMaxima].offset, bytes};
}

Chunk OutputJoiner::JoinStripedScales(const SlabJob& job) {
  const Slab& slab = job.slab();
  const Extent& extent = slab.extents[Part::kColwiseScales];
  if (slab.piece == Piece::kFirst) held_offset_ = extent.offset;
  for (int64_t run = 0; run < extent.runs; ++run) {
    std::memcpy(held_ + (extent.RunOffset(run) - held_offset_),
                &job.bytes(Part::kColwiseScales)[run * extent.run_bytes], extent.run_bytes);
  }
  if (!slab.ends_group()) return {};
  return {Part::kColwiseScales, held_offset_, {held_, held_ + (extent.end() - held_offset_)}};
}

}  // namespace mxq
