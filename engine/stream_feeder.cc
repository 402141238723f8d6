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

// A plan that cannot be cut is one slab, which has room for all of its inputs in any order.
std::optional<Part> EarlyInputOf(const Plan& plan) {
  if (plan.Reads(Part::kColumnWeights)) return Part::kColumnWeights;
  for (const Part part : plan.inputs()) {
    if (plan.can_be_cut() && !IsMatrix(part) && !IsOfGroups(part)) return part;
  }
  return std::nullopt;
}

}  // namespace

int64_t StreamFeeder::ScratchBytes(const Plan& plan) {
  const std::optional<Part> early = EarlyInputOf(plan);
  if (!early) return 0;
  return std::min(plan.bytes(*early),
                  std::max(kMaxScalesAhead, IsScales(*early) ? LargestStripedBytes(plan) : 0));
}

StreamFeeder::StreamFeeder(Pipeline& pipeline)
    : pipeline_(pipeline), early_(EarlyInputOf(pipeline.plan())) {}

absl::Status StreamFeeder::Accept(PerPart<Rope> inputs) {
  const Plan& plan = pipeline_.plan();
  if (const Fusion& fusion = plan.spec().fusion; fusion.backward) {
    const bool is_gated = IsGated(fusion.activation);
    const int64_t values = inputs[Part::kValues].size();
    if (const int64_t second = inputs[Part::kActivationInput].size();
        second != values * (is_gated ? 2 : 1)) {
      return InvalidArgument(
          "a message has %d bytes of values and %d of activation_input; expected %s", values,
          second, is_gated ? "twice as many of the second" : "as many of each");
    }
  }
  pending_ = std::move(inputs);
  for (const Part part : plan.inputs()) {
    accepted_[part] += pending_[part].size();
    if (accepted_[part] > plan.bytes(part)) return plan.CheckBytes(part, accepted_[part]);
  }
  const size_t known = tensor_scales_.size();
  tensor_scales_.resize(accepted_[Part::kTensorScales]);
  pending_[Part::kTensorScales].TakeInto(std::span(tensor_scales_).subspan(known));
  if (plan.output_bytes() == 0) pending_ = {};  // There is no slab to take them.
  return absl::OkStatus();
}

bool StreamFeeder::hungry() const {
  return std::ranges::all_of(pipeline_.plan().inputs(),
                             [this](Part part) { return pending_[part].empty(); });
}

absl::Status StreamFeeder::Feed() {
  while (const SlabJob* vacancy = pipeline_.Vacancy()) {
    if (early_) QueueEarly(pending_[*early_]);
    if (!Fill(*vacancy)) {
      if (hungry()) break;
      return InvalidArgument("%s are more than %d bytes ahead of their data; send both in step",
                             NameOf(early_.value_or(Part::kGroups)), pipeline_.scratch().size());
    }
    if (std::ssize(tensor_scales_) < pipeline_.plan().bytes(Part::kTensorScales) &&
        pipeline_.plan().Reads(Part::kTensorScales)) {
      if (hungry()) break;
      return InvalidArgument("tensor_scales are missing; send all of them first");
    }
    MXQ_RETURN_IF_ERROR(TakeTensorScales(*vacancy));
    if (early_) {
      // Rows without columns, and groups without rows, have nothing that weights could be late for.
      const bool may_wait = pipeline_.plan().cols() == 0 || (IsOfGroups(*early_) && hungry());
      if (may_wait && ring_end_ < vacancy->slab().extents[*early_].end()) break;
      MXQ_RETURN_IF_ERROR(TakeEarly(*vacancy, *early_));
    }
    filled_ = {};
    pipeline_.Submit();
  }
  return absl::OkStatus();
}

absl::Status StreamFeeder::Close() const {
  for (const Part part : pipeline_.plan().inputs()) {
    MXQ_RETURN_IF_ERROR(pipeline_.plan().CheckBytes(part, accepted_[part]));
  }
  return absl::OkStatus();
}

bool StreamFeeder::Fill(const SlabJob& vacancy) {
  bool is_full = true;
  for (const Part part : pipeline_.plan().inputs()) {
    if (part == early_ || part == Part::kTensorScales) continue;
    const std::span<std::byte> room = vacancy.bytes(part).subspan(filled_[part]);
    const int64_t bytes = std::min(std::ssize(room), pending_[part].size());
    pending_[part].TakeInto(room.first(bytes), vacancy.staged().reuse());
    filled_[part] += bytes;
    is_full &= bytes == std::ssize(room);
  }
  return is_full;
}

absl::Status StreamFeeder::TakeTensorScales(const SlabJob& vacancy) const {
  if (tensor_scales_.empty()) return absl::OkStatus();
  return vacancy.Fill(Part::kTensorScales,
                      [this](Part /*part*/, int64_t offset, std::span<std::byte> into) {
                        std::copy_n(&tensor_scales_[offset], into.size(), into.begin());
                        return absl::OkStatus();
                      });
}

void StreamFeeder::QueueEarly(Rope& early) {
  const std::span<std::byte> ring = pipeline_.scratch();
  const int64_t bytes = std::min(early.size(), std::ssize(ring) - (ring_end_ - ring_begin_));
  ForEachRun(ring, ring_end_, bytes,
             [&](std::span<std::byte> run, size_t /*done*/) { early.TakeInto(run); });
  ring_end_ += bytes;
}

absl::Status StreamFeeder::TakeEarly(const SlabJob& vacancy, Part early) {
  const Slab& slab = vacancy.slab();
  const int64_t end = slab.extents[early].end();
  if (ring_end_ < end) {
    return InvalidArgument(
        "got %d bytes of %s, but the data so far takes %d; send %s no later than their data",
        ring_end_, NameOf(early), end, IsScales(early) ? "scales" : "weights");
  }
  const bool is_shared = IsOfGroups(early) || (IsScales(early) && HasStripedScales(slab.plan));
  if (slab.ends_group() || !is_shared) ring_begin_ = end;
  return vacancy.Fill(early, [&](Part /*part*/, int64_t offset, std::span<std::byte> into) {
    ForEachRun(pipeline_.scratch(), offset, into.size(),
               [&](std::span<std::byte> run, size_t done) { CopyBytes(run, into.data() + done); });
    return absl::OkStatus();
  });
}

}  // namespace mxq
