// What a back end offers: memory, and jobs that run on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "mxq/base/progress.h"
#include "mxq/kernels/plan/any_plan.h"
#include "mxq/kernels/plan/info.h"

namespace mxq {

// Aligned to 256 bytes. It may outlive its Device.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct Copy {
  void* to;
  const void* from;
  int64_t bytes;
};

// A job with no more bytes than this takes less time than handing it to another thread does.
inline constexpr int64_t kTinyJobBytes = 64 << 10;

// Three steps in order, each optional. All that a job points to must outlive it.
struct Job {
  std::vector<Copy> uploads;  // Host to device.
  std::optional<AnyPlan> plan;
  AnyBuffers buffers;
  std::vector<Copy> downloads;  // Device to host.
  // Once this asks, the device may leave the job unfinished, and then ends it with CANCELLED.
  std::stop_token stop;
  Progress* progress = nullptr;  // A device that works in steps may tell it how far they are.

  int64_t copied_bytes() const;
  bool tiny() const;
};

struct StageSeconds {
  double queue = 0;  // Waiting for staging memory.
  double copy_in = 0;
  double kernel = 0;
  double copy_out = 0;

  StageSeconds& operator+=(const StageSeconds& other) {
    queue += other.queue;
    copy_in += other.copy_in;
    kernel += other.kernel;
    copy_out += other.copy_out;
    return *this;
  }
};

// Threads may share a Device. Its destructor waits for the jobs in flight.
class Device {
 public:
  using Done = std::function<void(absl::StatusOr<StageSeconds>)>;

  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;

  // What other programs have left of its memory. A host's is not taken until it is used.
  virtual int64_t FreeBytes() const { return info().memory_bytes; }

  // If so, kernels can work on host memory, and jobs need no copies.
  virtual bool uses_host_memory() const = 0;

  // If so, kernels can work on pinned memory too, slowly.
  virtual bool computes_on_pinned_memory() const { return true; }

  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;

  // Host memory that this device copies to and from at full speed, without blocking.
  virtual absl::StatusOr<Memory> AllocatePinned(int64_t bytes) = 0;

  // Says that the contents of a range from either of those are of no more use. The range stays
  // allocated, but a device whose pages cost only once they are touched gives them back.
  virtual void Discard(std::span<std::byte> /*unused*/) {}

  // Starts `job`. Jobs overlap, and may end in any order. `done` runs exactly once, on any thread,
  // when the device has stopped touching the job's memory; for a job that is tiny or is refused,
  // perhaps before this returns. It must not block.
  virtual void Submit(Job job, Done done) = 0;

  // Submit, and wait.
  absl::StatusOr<StageSeconds> Run(Job job);
};

}  // namespace mxq
