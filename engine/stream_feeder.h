// Feeding a pipeline with inputs that arrive in order, cut anywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "mxq/base/rope.h"
#include "mxq/engine/pipeline.h"

namespace mxq {

// How far weights, or dequantize's scales, may run ahead of the first input, unless one group's
// striped scales are more.
inline constexpr int64_t kMaxScalesAhead = 32 << 20;

// Inputs are copied straight into their slab, so an activation input must keep step with the
// values. Scales and weights come no later than their rows, and wait for them in a ring. Tensor
// scales come first. Input that breaks these rules is INVALID_ARGUMENT, never a deadlock.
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

  bool hungry() const;

  // At the end of the input: an error with both counts if some is missing.
  absl::Status Close() const;

 private:
  // Whether `vacancy` then has all of its inputs but those that come early.
  bool Fill(const SlabJob& vacancy);
  absl::Status TakeTensorScales(const SlabJob& vacancy) const;
  void QueueEarly(Rope& early);
  absl::Status TakeEarly(const SlabJob& vacancy, Part early);

  Pipeline& pipeline_;
  const std::optional<Part> early_;       // The input that waits in the ring.
  std::vector<std::byte> tensor_scales_;  // All of them, which are few.
  PerPart<int64_t> accepted_;
  PerPart<Rope> pending_;
  PerPart<int64_t> filled_;  // In the current vacancy.
  // The ring holds this range of its input.
  int64_t ring_begin_ = 0;
  int64_t ring_end_ = 0;
};

}  // namespace mxq
