#include "mxq/engine/pipeline.h"

#include <algorithm>
#include <utility>

#include "mxq/base/status.h"

namespace mxq {
namespace {

int64_t HeldBytes(const Plan& plan, const SlabCutter& cutter) {
  return RoundUp(OutputJoiner::HeldBytes(plan, cutter), kPoolAlignment);
}

}  // namespace

Pipeline::Layout Pipeline::LayOut(const Engine& engine, const Plan& plan, int64_t scratch_bytes) {
  const SlabCutter cutter(plan, engine.options().slab_bytes);
  Layout layout = {.scratch_bytes = RoundUp(scratch_bytes, kPoolAlignment),
                   .held_bytes = HeldBytes(plan, cutter),
                   .slot_bytes = StagedJob::MostBytesFor(cutter.max_slab_bytes())};
  // As many slots as help, but fewer where slabs are so large that the pool cannot hold that many.
  const int64_t slabs =
      cutter.needs_several_slabs() ? CeilDiv(plan.total_bytes(), cutter.max_slab_bytes()) : 1;
  const int64_t fit = (engine.staging().ordinary_capacity() - layout.bytes()) / layout.slot_bytes;
  layout.slots = std::clamp<int64_t>(std::min(fit, slabs), 1, engine.options().slabs_in_flight);
  return layout;
}

int64_t Pipeline::LeastStaging(const Plan& plan, const EngineOptions& options) {
  const SlabCutter cutter(plan, options.slab_bytes);
  return HeldBytes(plan, cutter) + StagedJob::MostBytesFor(cutter.max_slab_bytes());
}

Pipeline::Pipeline(const Engine& engine, Plan plan, const Layout& layout,
                   std::shared_ptr<StagingPool::Reservation> staging, std::function<void()> wake)
    : device_(*engine.device()),
      plan_(std::move(plan)),
      layout_(layout),
      staging_(std::move(staging)),
      wake_(std::move(wake)),
      cutter_(plan_, engine.options().slab_bytes),
      joiner_(plan_, staging_->host() + layout.scratch_bytes),
      slots_(layout.slots) {}

int64_t Pipeline::window_bytes() const {
  if (plan_.Writes(Part::kMaxima)) return 0;
  const double share = plan_.bytes(plan_.inputs().front()) / (plan_.total_bytes() + 1.0);
  return std::max<int64_t>(layout_.slot_bytes, share * layout_.slots * layout_.slot_bytes);
}

const SlabJob* Pipeline::Vacancy() {
  const size_t index = submitted_ % slots_.size();
  Slot& slot = slots_[index];
  if (!filling_) {
    if (cutter_.done() || slot.state != State::kFree) return nullptr;
    const int64_t offset = layout_.scratch_bytes + layout_.held_bytes + index * layout_.slot_bytes;
    slot.job.emplace(cutter_.Next(), *staging_, offset);
    filling_ = true;
  }
  return &*slot.job;
}

void Pipeline::Submit() {
  Slot& slot = slots_[submitted_++ % slots_.size()];
  filling_ = false;
  slot.state = State::kRunning;
  device_.Submit(slot.job->MakeJob(),
                 [self = shared_from_this(), &slot](absl::StatusOr<StageSeconds> result) {
                   slot.result = std::move(result);
                   self->Move(slot, State::kComputed);
                 });
}

std::span<std::byte> Pipeline::scratch() const {
  return {staging_->host(), static_cast<size_t>(layout_.scratch_bytes)};
}

absl::StatusOr<std::optional<Pipeline::Output>> Pipeline::TakeOutput() {
  Slot& slot = slots_[taken_ % slots_.size()];
  if (slot.state != State::kComputed) return std::nullopt;
  MXQ_RETURN_IF_ERROR(slot.result.status());
  if (OutputJoiner::Overwrites(slot.job->slab()) && AnyLent()) return std::nullopt;

  MXQ_RETURN_IF_ERROR(CheckDeviceGroups(slot.job->staged().statistics()));

  ++taken_;
  seconds_ += *slot.result;
  statistics_ += slot.job->staged().statistics();
  slot.state = State::kLent;
  const auto release = [self = shared_from_this()](Slot* lent) { self->Move(*lent, State::kFree); };
  return Output{.chunks = joiner_.Join(*slot.job), .hold = std::shared_ptr<Slot>(&slot, release)};
}

bool Pipeline::done() const { return cutter_.done() && !filling_ && taken_ == submitted_; }

bool Pipeline::AnyLent() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.state == State::kLent; });
}

void Pipeline::Move(Slot& slot, State state) {
  slot.state = state;
  wake_();
}

}  // namespace mxq
