#include "mxq/client/cpp/two_passes.h"

#include <algorithm>
#include <span>
#include <vector>

#include "mxq/base/status.h"
#include "mxq/kernels/format/float_scale.h"

namespace mxq {
namespace {

// Of a group's values. With its outputs, that is about a slab.
constexpr int64_t kMostBytesInOnePass = 4 << 20;

}  // namespace

bool NeedsTwoPasses(const Plan& plan) {
  if (!plan.Writes(Part::kTensorScales) || !plan.can_be_cut()) return false;
  const int64_t rows = std::ranges::max(plan.encoding().group_rows);
  return plan.GroupBytes(Part::kValues, rows) > kMostBytesInOnePass;
}

absl::StatusOr<Statistics> RunInTwoPasses(
    const Work& work, const std::function<absl::StatusOr<Statistics>(const Work&)>& execute) {
  std::vector<float> scales(work.plan.group_count());
  const std::span scale_bytes = std::as_writable_bytes(std::span(scales));
  const Sink keep_maxima = [&](Part /*part*/, int64_t offset, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, scale_bytes.begin() + offset);
    return absl::OkStatus();
  };
  MXQ_RETURN_IF_ERROR(execute({work.plan.With(TensorScales::kMaxima), work.source, keep_maxima,
                               work.inputs, work.options})
                          .status());
  std::ranges::transform(scales, scales.begin(), TensorScaleFor);
  MXQ_RETURN_IF_ERROR(work.sink(Part::kTensorScales, 0, scale_bytes));

  const Source with_scales = [&](Part part, int64_t offset, std::span<std::byte> into) {
    if (part != Part::kTensorScales) return work.source(part, offset, into);
    std::ranges::copy(scale_bytes.subspan(offset, into.size()), into.begin());
    return absl::OkStatus();
  };
  return execute(
      {work.plan.With(TensorScales::kGiven), with_scales, work.sink, work.inputs, work.options});
}

}  // namespace mxq
