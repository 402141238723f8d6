#include "mxq/engine/slab_job.h"

#include <algorithm>

#include "mxq/base/status.h"

namespace mxq {

std::span<std::byte> SlabJob::bytes(Part part) const {
  const std::span<const Operand> operands = staged_.plan().operands();
  return staged_.bytes(std::ranges::find(operands, part, &Operand::part) - operands.begin());
}

const float* SlabJob::band_sums() const {
  return reinterpret_cast<const float*>(staged_.workspace());
}

absl::Status SlabJob::Fill(Part part, const Source& source) const {
  const Extent& extent = slab_.extents[part];
  for (int64_t run = 0; run < extent.runs && extent.run_bytes > 0; ++run) {
    MXQ_RETURN_IF_ERROR(source(part, extent.RunOffset(run),
                               bytes(part).subspan(run * extent.run_bytes, extent.run_bytes)));
  }
  return absl::OkStatus();
}

Job SlabJob::MakeJob() const {
  const bool is_piece = slab_.piece != Piece::kWholeGroups;
  return staged_.MakeJob(is_piece ? slab_.plan.bands() * slab_.plan.bytes(Part::kDbias) : 0);
}

}  // namespace mxq
