// Feeding a pipeline with inputs that arrive in order, cut anywhere.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "mxq/base/rope.h"
#include "mxq/engine/pipeline.h"

namespace mxq {

// How far dequantize's scales may run ahead of its data, unless one group's striped scales are
// more.
inline constexpr int64_t kMaxScalesAhead = 32 << 20;

// Values and data are copied straight into their slab. So is an activation input, which must keep
// step with the values. Scales come no later than their data, and wait for it in a ring. Input that
// breaks these rules is INVALID_ARGUMENT, never a deadlock.
class StreamFeeder {
 public:
  // What to pass to Pipeline::LayOut.
  static int64_t ScratchBytes(const Plan& plan);

  explicit StreamFeeder(Pipeline& pipeline);

  // Takes the next bytes of the plan's inputs. Requires hungry(), and the bytes must stay valid
  // until it is true again.
  absl::Status Accept(PerPart<Rope> inputs);

  // Moves as much into the pipeline as it has room for. Call it whenever the pipeline wakes.
  absl::Status Feed();

  bool hungry() const { return pending_[first_].empty() && pending_[second_].empty(); }

  // At the end of the input: an error with both counts if some is missing.
  absl::Status Close() const;

 private:
  bool has_scales() const { return pipeline_.plan().operation() == Operation::kDequantize; }
  void QueueScales();
  absl::Status TakeScales(const SlabJob& vacancy);

  Pipeline& pipeline_;
  const Part first_;
  const Part second_;  // The same, if there is only one input.
  PerPart<int64_t> accepted_;
  PerPart<Rope> pending_;
  int64_t filled_ = 0;  // Bytes of the first input in the current vacancy.
  // The ring holds this range of the scales.
  int64_t ring_begin_ = 0;
  int64_t ring_end_ = 0;
};

}  // namespace mxq
