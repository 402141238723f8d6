// One call's way from host bytes, through staging and the device, to host bytes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/engine/engine.h"
#include "mxq/engine/output_joiner.h"
#include "mxq/engine/slab_job.h"

namespace mxq {

// Keeps several slabs in flight, so that filling, copying, computing and draining overlap, in
// memory that does not grow with the tensor.
//
// Nothing here blocks. One driver at a time fills vacancies and takes outputs until neither is
// offered, and goes on when `wake` is called. Dropping the pipeline cancels it: its memory returns
// to the pool when the device and every Output have let go.
class Pipeline : public std::enable_shared_from_this<Pipeline> {
 public:
  // The results of one slab. Its staging is used again only when `hold` and its copies are gone.
  struct Output {
    std::vector<Chunk> chunks;
    std::shared_ptr<const void> hold;
  };

  // What a pipeline keeps in staging, in this order.
  struct Layout {
    int64_t scratch_bytes;  // For the driver's own use.
    int64_t held_bytes;     // For the joiner.
    int64_t slot_bytes;
    int64_t slots;

    int64_t bytes() const { return scratch_bytes + held_bytes + slots * slot_bytes; }
  };

  static Layout LayOut(const Engine& engine, const Plan& plan, int64_t scratch_bytes = 0);

  // Make it with make_shared, once `staging` has been granted the layout's bytes. `wake` may run on
  // any thread, the driver's too, and even after the pipeline is dropped.
  Pipeline(const Engine& engine, Plan plan, const Layout& layout,
           std::shared_ptr<StagingPool::Reservation> staging, std::function<void()> wake);

  // The least staging in which `plan` can run, without scratch.
  static int64_t LeastStaging(const Plan& plan, const EngineOptions& options);

  const Plan& plan() const { return plan_; }

  // About how much of the first input fits in the slots, and no less than any one slab has. Zero if
  // the outputs do not show how much of it has gone.
  int64_t window_bytes() const;

  // The next slab, for the driver to fill with its inputs and Submit. It is the same one until
  // then. Null while no staging is free, and after the last slab.
  const SlabJob* Vacancy();
  void Submit();

  std::span<std::byte> scratch() const;

  // The next slab's results, if they are ready. After an error the pipeline is of no more use.
  absl::StatusOr<std::optional<Output>> TakeOutput();

  // The next output is up to the device, and not to the driver.
  bool computing() const { return taken_ < submitted_; }

  // Every output has been taken.
  bool done() const;

  // Of the outputs taken so far.
  const Statistics& statistics() const { return statistics_; }
  const StageSeconds& seconds() const { return seconds_; }

 private:
  // The driver moves a slot on, except from kRunning (the device does) and kLent (the Output).
  enum class State : uint8_t { kFree, kRunning, kComputed, kLent };

  struct Slot {
    std::atomic<State> state = State::kFree;
    std::optional<SlabJob> job;
    absl::StatusOr<StageSeconds> result;
  };

  bool AnyLent() const;
  void Move(Slot& slot, State state);

  Device& device_;
  const Plan plan_;
  const Layout layout_;
  const std::shared_ptr<StagingPool::Reservation> staging_;
  const std::function<void()> wake_;
  SlabCutter cutter_;
  OutputJoiner joiner_;
  std::vector<Slot> slots_;  // A ring.

  size_t submitted_ = 0;
  size_t taken_ = 0;
  bool filling_ = false;
  Statistics statistics_;
  StageSeconds seconds_;
};

}  // namespace mxq
