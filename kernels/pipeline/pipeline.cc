#include "mxq/kernels/pipeline/pipeline.h"

#include <algorithm>
#include <utility>

#include "mxq/kernels/plan/status.h"

namespace mxq {
namespace {

int64_t HeldBytes(const Plan& plan, const SlabCutter& cutter) {
  return RoundUp(OutputJoiner::HeldBytes(plan, cutter), kStagingAlignment);
}

// As many as help, but fewer where slabs are so large that the pool cannot hold that many.
int64_t SlotCount(const Engine& engine, const SlabCutter& cutter, int64_t other_bytes) {
  const int64_t fit =
      (engine.staging().capacity() - other_bytes) / StagedSlab::BytesFor(cutter.max_slab_bytes());
  const int64_t wanted = cutter.needs_several_slabs() ? engine.options().slabs_in_flight : 1;
  return std::clamp<int64_t>(fit, 1, wanted);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Pipeline>> Pipeline::Start(const Engine& engine, Plan plan,
                                                          std::function<void()> wake,
                                                          int64_t scratch_bytes) {
  std::shared_ptr<Pipeline> self(
      new Pipeline(engine, std::move(plan), std::move(wake), scratch_bytes));
  const int64_t bytes =
      self->scratch_bytes_ + self->held_bytes_ + std::ssize(self->slots_) * self->slot_bytes_;
  MXQ_ASSIGN_OR_RETURN(self->reservation_, engine.staging().Reserve(bytes, self->wake_));
  return self;
}

int64_t Pipeline::LeastStaging(const Plan& plan, const EngineOptions& options) {
  const SlabCutter cutter(plan, options.slab_bytes);
  return HeldBytes(plan, cutter) + StagedSlab::BytesFor(cutter.max_slab_bytes());
}

Pipeline::Pipeline(const Engine& engine, Plan plan, std::function<void()> wake,
                   int64_t scratch_bytes)
    : device_(*engine.device()),
      plan_(std::move(plan)),
      wake_(std::move(wake)),
      cutter_(plan_, engine.options().slab_bytes),
      scratch_bytes_(RoundUp(scratch_bytes, kStagingAlignment)),
      held_bytes_(HeldBytes(plan_, cutter_)),
      slot_bytes_(StagedSlab::BytesFor(cutter_.max_slab_bytes())),
      slots_(SlotCount(engine, cutter_, scratch_bytes_ + held_bytes_)) {}

const StagedSlab* Pipeline::Vacancy() {
  const size_t index = submitted_ % slots_.size();
  Slot& slot = slots_[index];
  if (!filling_) {
    if (cutter_.done() || !Admitted() || slot.state != State::kFree) return nullptr;
    const int64_t offset = scratch_bytes_ + held_bytes_ + index * slot_bytes_;
    slot.staged.emplace(cutter_.Next(), reservation_->host() + offset,
                        reservation_->device() + offset);
    filling_ = true;
  }
  return &*slot.staged;
}

void Pipeline::Submit() {
  Slot& slot = slots_[submitted_++ % slots_.size()];
  filling_ = false;
  slot.state = State::kRunning;
  device_.Submit(slot.staged->MakeJob(),
                 [self = shared_from_this(), &slot](absl::StatusOr<StageSeconds> result) {
                   slot.result = std::move(result);
                   self->Move(slot, State::kComputed);
                 });
}

std::span<std::byte> Pipeline::scratch() const {
  return {reservation_->host(), static_cast<size_t>(scratch_bytes_)};
}

absl::StatusOr<std::optional<Pipeline::Output>> Pipeline::TakeOutput() {
  Slot& slot = slots_[taken_ % slots_.size()];
  if (slot.state != State::kComputed) return std::nullopt;
  MXQ_RETURN_IF_ERROR(slot.result.status());
  if (OutputJoiner::Overwrites(slot.staged->slab()) && AnyLent()) return std::nullopt;

  ++taken_;
  seconds_ += *slot.result;
  statistics_ += slot.staged->statistics();
  slot.state = State::kLent;
  const auto release = [self = shared_from_this()](Slot* lent) { self->Move(*lent, State::kFree); };
  return Output{.chunks = joiner_->Join(*slot.staged),
                .hold = std::shared_ptr<Slot>(&slot, release)};
}

bool Pipeline::done() const { return cutter_.done() && !filling_ && taken_ == submitted_; }

bool Pipeline::Admitted() {
  if (!joiner_ && reservation_->granted()) {
    joiner_.emplace(plan_, reservation_->host() + scratch_bytes_);
    seconds_.queue =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }
  return joiner_.has_value();
}

bool Pipeline::AnyLent() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.state == State::kLent; });
}

void Pipeline::Move(Slot& slot, State state) {
  slot.state = state;
  wake_();
}

}  // namespace mxq
