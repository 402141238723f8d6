// One call's way from host bytes, through staging and the device, to host bytes.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/kernels/pipeline/engine.h"
#include "mxq/kernels/pipeline/output_joiner.h"
#include "mxq/kernels/pipeline/staged_slab.h"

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

  // `wake` may run on any thread, the driver's too, and even after the pipeline is dropped.
  // `scratch_bytes` of host memory are reserved for the driver's own use.
  static absl::StatusOr<std::shared_ptr<Pipeline>> Start(const Engine& engine, Plan plan,
                                                         std::function<void()> wake,
                                                         int64_t scratch_bytes = 0);

  // The least staging in which `plan` can run, without scratch.
  static int64_t LeastStaging(const Plan& plan, const EngineOptions& options);

  const Plan& plan() const { return plan_; }

  // The next slab, for the driver to fill with its inputs and Submit. It is the same one until
  // then. Null while no staging is free, and after the last slab.
  const StagedSlab* Vacancy();
  void Submit();

  // Requires that there has been a vacancy.
  std::span<std::byte> scratch() const;

  // The next slab's results, if they are ready. After an error the pipeline is of no more use.
  absl::StatusOr<std::optional<Output>> TakeOutput();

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
    std::optional<StagedSlab> staged;
    absl::StatusOr<StageSeconds> result;
  };

  Pipeline(const Engine& engine, Plan plan, std::function<void()> wake, int64_t scratch_bytes);
  bool Admitted();
  bool AnyLent() const;
  void Move(Slot& slot, State state);

  Device& device_;
  const Plan plan_;
  const std::function<void()> wake_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  SlabCutter cutter_;

  // The reservation holds the scratch, the joiner's memory and the slots, in that order.
  const int64_t scratch_bytes_;
  const int64_t held_bytes_;
  const int64_t slot_bytes_;
  std::vector<Slot> slots_;  // A ring.
  std::unique_ptr<StagingPool::Reservation> reservation_;
  std::optional<OutputJoiner> joiner_;  // Made once the reservation is granted.

  size_t submitted_ = 0;
  size_t taken_ = 0;
  bool filling_ = false;
  Statistics statistics_;
  StageSeconds seconds_;
};

}  // namespace mxq
