#include "mxq/engine/stream_feeder.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/kernels/plan/names.h"

namespace mxq {
namespace {

// Calls `copy(run, done)` on the one or two runs of `ring` that stand for `bytes` from `offset` on,
// with `done` the bytes before the run.
template <typename CopyRun>
void ForEachRun(std::span<std::byte> ring, size_t offset, size_t bytes, const CopyRun& copy) {
  for (size_t done = 0; done < bytes;) {
    const size_t at = (offset + done) % ring.size();
    const std::span<std::byte> run = ring.subspan(at, std::min(bytes - done, ring.size() - at));
    copy(run, done);
    done += run.size();
  }
}

}  // namespace

int64_t StreamFeeder::ScratchBytes(const Plan& plan) {
  if (plan.operation() == Operation::kQuantize) return 0;
  return std::min(plan.bytes(plan.inputs().back()),
                  std::max(kMaxScalesAhead, LargestStripedBytes(plan)));
}

StreamFeeder::StreamFeeder(Pipeline& pipeline)
    : pipeline_(pipeline),
      first_(pipeline.plan().inputs().front()),
      second_(pipeline.plan().inputs().back()) {}

absl::Status StreamFeeder::Accept(PerPart<Rope> inputs) {
  const Plan& plan = pipeline_.plan();
  if (!has_scales() && inputs[first_].size() != inputs[second_].size()) {
    return InvalidArgument("a message has %d bytes of %s and %d of %s; expected as many of each",
                           inputs[first_].size(), NameOf(first_), inputs[second_].size(),
                           NameOf(second_));
  }
  pending_ = std::move(inputs);
  for (const Part part : plan.inputs()) {
    accepted_[part] += pending_[part].size();
    if (accepted_[part] > plan.bytes(part)) return plan.CheckBytes(part, accepted_[part]);
  }
  return absl::OkStatus();
}

absl::Status StreamFeeder::Feed() {
  while (const SlabJob* vacancy = pipeline_.Vacancy()) {
    const int64_t wanted = std::ssize(vacancy->bytes(first_));
    const int64_t bytes = std::min(wanted - filled_, pending_[first_].size());
    const auto copy = [&](Part part) {
      pending_[part].TakeInto(vacancy->bytes(part).subspan(filled_, bytes),
                              vacancy->staged().reuse());
    };
    copy(first_);
    if (pipeline_.plan().spec().fusion.backward) copy(second_);
    if (has_scales()) QueueScales();
    filled_ += bytes;
    if (filled_ < wanted) {
      if (hungry()) break;
      return InvalidArgument("%s are more than %d bytes ahead of their data; send both in step",
                             NameOf(second_), pipeline_.scratch().size());
    }
    if (has_scales()) MXQ_RETURN_IF_ERROR(TakeScales(*vacancy));
    filled_ = 0;
    pipeline_.Submit();
  }
  return absl::OkStatus();
}

absl::Status StreamFeeder::Close() const {
  MXQ_RETURN_IF_ERROR(pipeline_.plan().CheckBytes(first_, accepted_[first_]));
  return pipeline_.plan().CheckBytes(second_, accepted_[second_]);
}

void StreamFeeder::QueueScales() {
  Rope& scales = pending_[second_];
  const std::span<std::byte> ring = pipeline_.scratch();
  const int64_t bytes = std::min(scales.size(), std::ssize(ring) - (ring_end_ - ring_begin_));
  ForEachRun(ring, ring_end_, bytes,
             [&](std::span<std::byte> run, size_t /*done*/) { scales.TakeInto(run); });
  ring_end_ += bytes;
}

absl::Status StreamFeeder::TakeScales(const SlabJob& vacancy) {
  const Slab& slab = vacancy.slab();
  const int64_t end = slab.extents[second_].end();
  if (ring_end_ < end) {
    return InvalidArgument(
        "got %d bytes of %s, but the data so far takes %d; send scales no later than their data",
        ring_end_, NameOf(second_), end);
  }
  if (slab.ends_group() || !HasStripedScales(slab.plan)) ring_begin_ = end;
  return vacancy.Fill(second_, [&](Part /*part*/, int64_t offset, std::span<std::byte> into) {
    ForEachRun(pipeline_.scratch(), offset, into.size(),
               [&](std::span<std::byte> run, size_t done) { CopyBytes(run, into.data() + done); });
    return absl::OkStatus();
  });
}

}  // namespace mxq
