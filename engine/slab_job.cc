#include "mxq/engine/slab_job.h"

#include <new>
#include <utility>

#include "mxq/engine/memory/free_ranges.h"
#include "mxq/base/status.h"

namespace mxq {

static_assert(sizeof(Statistics) <= kPoolAlignment);

int64_t StagedSlab::BytesFor(int64_t slab_bytes) {
  return RoundUp(slab_bytes, kPoolAlignment) + (1 + std::ssize(kAllParts)) * kPoolAlignment;
}

StagedSlab::StagedSlab(Slab slab, const StagingPool::Reservation& staging, int64_t offset,
                       const ResidentParts& resident)
    : slab_(std::move(slab)),
      host_(staging.host() + offset),
      device_(staging.device() + offset),
      resident_(resident) {
  // Reaching into pinned memory is quicker than a few small copies.
  if (slab_.plan.total_bytes() <= kTinyJobBytes && staging.host_suits_kernels()) device_ = host_;
  new (host_) Statistics();
  int64_t next = kPoolAlignment;
  for (const Part part : kAllParts) {
    offsets_[part] = next;
    if (resident_[part] == nullptr) next += RoundUp(slab_.plan.bytes(part), kPoolAlignment);
  }
  workspace_offset_ = next;
}

std::span<std::byte> StagedSlab::bytes(Part part) const {
  return {host_ + offsets_[part], static_cast<size_t>(slab_.plan.bytes(part))};
}

const Statistics& StagedSlab::statistics() const {
  return *reinterpret_cast<const Statistics*>(host_);
}

const float* StagedSlab::band_sums() const {
  return reinterpret_cast<const float*>(host_ + workspace_offset_ +
                                        slab_.plan.workspace().band_sums);
}

absl::Status StagedSlab::Fill(Part part, const Source& source) const {
  const Extent& extent = slab_.extents[part];
  for (int64_t run = 0; run < extent.runs && extent.run_bytes > 0; ++run) {
    MXQ_RETURN_IF_ERROR(source(part, extent.RunOffset(run),
                               bytes(part).subspan(run * extent.run_bytes, extent.run_bytes)));
  }
  return absl::OkStatus();
}

Job StagedSlab::MakeJob() const {
  const Plan& plan = slab_.plan;
  Job job = {.plan = &plan, .buffers = {.workspace = device_ + workspace_offset_}};
  const auto upload = [&](int64_t offset, int64_t bytes) {
    if (host_ != device_) job.uploads.push_back({device_ + offset, host_ + offset, bytes});
    return device_ + offset;
  };
  const auto download = [&](int64_t offset, int64_t bytes) {
    if (host_ != device_) job.downloads.push_back({host_ + offset, device_ + offset, bytes});
    return device_ + offset;
  };
  for (const Part part : plan.inputs()) {
    job.buffers.inputs[part] =
        resident_[part] != nullptr ? resident_[part] : upload(offsets_[part], plan.bytes(part));
  }
  for (const Part part : plan.outputs()) {
    job.buffers.outputs[part] =
        resident_[part] != nullptr ? resident_[part] : download(offsets_[part], plan.bytes(part));
  }
  if (plan.operation() == Operation::kQuantize) {
    upload(0, sizeof(Statistics));
    job.buffers.statistics = reinterpret_cast<Statistics*>(download(0, sizeof(Statistics)));
  }
  if (slab_.piece != Piece::kWholeGroups) {
    download(workspace_offset_ + plan.workspace().band_sums,
             plan.bands() * plan.bytes(Part::kDbias));
  }
  return job;
}

}  // namespace mxq
