#include "mxq/engine/memory/staged_job.h"

#include <new>
#include <utility>

namespace mxq {

static_assert(sizeof(Statistics) <= kPoolAlignment);

StagedJob::Offsets StagedJob::LayOut(const AnyPlan& plan, const Resident& resident) {
  Offsets offsets;
  const auto take = [&end = offsets.end](int64_t bytes) {
    return std::exchange(end, end + RoundUp(bytes, kPoolAlignment));
  };
  if (plan.has_statistics()) take(sizeof(Statistics));
  for (size_t i = 0; i < plan.operands().size(); ++i) {
    if (resident[i] == nullptr) offsets.operands[i] = take(plan.operands()[i].bytes());
  }
  offsets.workspace = take(plan.workspace_bytes());
  return offsets;
}

int64_t StagedJob::BytesFor(const AnyPlan& plan, const Resident& resident) {
  return LayOut(plan, resident).end;
}

int64_t StagedJob::MostBytesFor(int64_t total_bytes) {
  return RoundUp(total_bytes, kPoolAlignment) + (1 + int64_t{kMaxOperands}) * kPoolAlignment;
}

StagedJob::StagedJob(const AnyPlan& plan, const StagingPool::Reservation& staging, int64_t offset,
                     const Resident& resident)
    : plan_(plan),
      resident_(resident),
      offsets_(LayOut(plan, resident)),
      host_(staging.host() + offset),
      device_(staging.device() + offset) {
  // Reaching into pinned memory is quicker than a few small copies.
  if (Job{.plan = plan}.tiny() && staging.host_suits_kernels()) device_ = host_;
  if (plan.has_statistics()) new (host_) Statistics();
}

std::span<std::byte> StagedJob::bytes(size_t operand) const {
  return {host_ + offsets_.operands[operand],
          static_cast<size_t>(plan_.operands()[operand].bytes())};
}

Statistics StagedJob::statistics() const {
  return plan_.has_statistics() ? *reinterpret_cast<const Statistics*>(host_) : Statistics();
}

Job StagedJob::MakeJob(int64_t workspace_bytes) const {
  Job job = {.plan = plan_};
  const auto stage = [&](bool is_input, int64_t at, int64_t bytes) {
    if (host_ == device_ || bytes == 0) return device_ + at;
    is_input ? job.uploads.push_back({device_ + at, host_ + at, bytes})
             : job.downloads.push_back({host_ + at, device_ + at, bytes});
    return device_ + at;
  };
  for (size_t i = 0; i < plan_.operands().size(); ++i) {
    job.buffers.operands[i] =
        resident_[i] != nullptr
            ? resident_[i]
            : stage(i < plan_.inputs().size(), offsets_.operands[i], plan_.operands()[i].bytes());
  }
  if (plan_.has_statistics()) {
    job.buffers.statistics = reinterpret_cast<Statistics*>(device_);
    for (const bool is_input : {true, false}) stage(is_input, 0, sizeof(Statistics));
  }
  job.buffers.workspace = stage(/*is_input=*/false, offsets_.workspace, workspace_bytes);
  return job;
}

}  // namespace mxq
