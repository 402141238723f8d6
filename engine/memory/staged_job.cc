#include "mxq/engine/memory/staged_job.h"

#include <utility>

#include "mxq/engine/memory/free_ranges.h"
#include "mxq/kernels/plan/matmul_parts.h"

namespace mxq {

StagedMatmul::Offsets StagedMatmul::LayOut(const MatmulPlan& plan, const Resident& resident) {
  Offsets offsets;
  const auto take = [&end = offsets.end](int64_t bytes) {
    return std::exchange(end, end + RoundUp(bytes, kPoolAlignment));
  };
  for (const MatmulInput input : kMatmulInputs) {
    if (resident.inputs[input] == nullptr) offsets.inputs[input] = take(BytesOf(plan, input));
  }
  if (resident.product == nullptr) offsets.product = take(plan.product_bytes());
  offsets.workspace = take(plan.workspace_bytes());
  return offsets;
}

int64_t StagedMatmul::BytesFor(const MatmulPlan& plan, const Resident& resident) {
  return LayOut(plan, resident).end;
}

StagedMatmul::StagedMatmul(const MatmulPlan& plan, const StagingPool::Reservation& staging,
                           const Resident& resident)
    : plan_(plan),
      resident_(resident),
      offsets_(LayOut(plan, resident)),
      host_(staging.host()),
      device_(staging.device()) {}

std::span<std::byte> StagedMatmul::input(MatmulInput input) const {
  return {host_ + offsets_.inputs[input], static_cast<size_t>(BytesOf(plan_, input))};
}

std::span<const std::byte> StagedMatmul::product() const {
  return {host_ + offsets_.product, static_cast<size_t>(plan_.product_bytes())};
}

Job StagedMatmul::MakeJob() const {
  Job job = {.matmul = &plan_};
  const auto on_device = [&](MatmulInput input) -> const std::byte* {
    if (resident_.inputs[input] != nullptr) return resident_.inputs[input];
    const int64_t at = offsets_.inputs[input];
    if (host_ != device_) job.uploads.push_back({device_ + at, host_ + at, BytesOf(plan_, input)});
    return device_ + at;
  };
  std::byte* const product =
      resident_.product != nullptr ? resident_.product : device_ + offsets_.product;
  job.matmul_buffers = {.a = {on_device(MatmulInput::kAData), on_device(MatmulInput::kAScales)},
                        .b = {on_device(MatmulInput::kBData), on_device(MatmulInput::kBScales)},
                        .product = product,
                        .workspace = device_ + offsets_.workspace};
  if (resident_.product == nullptr && host_ != device_) {
    job.downloads.push_back({host_ + offsets_.product, product, plan_.product_bytes()});
  }
  return job;
}

}  // namespace mxq
