// Running jobs on one GPU so that their copies and kernels overlap.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "mxq/engine/devices/device.h"
#include "mxq/kernels/gpu/codecs.h"
#include "mxq/kernels/gpu/runtime.h"

namespace mxq::gpu {

// Uploads, kernels and downloads each have a stream, as each has its own hardware, and events pass
// a job from one to the next. A job that copies next to nothing stays on the kernels' stream. One
// thread waits for the jobs in order; unlike a host function in a stream, it also learns of a
// failure. Thread-safe.
class JobQueue {
 public:
  JobQueue(int device, Codecs codecs) : device_(device), codecs_(std::move(codecs)) {}
  ~JobQueue();  // Waits for every job.

  absl::Status Start();
  void Submit(const Job& job, Device::Done done);

 private:
  enum Stage { kUpload, kKernel, kDownload, kStages };

  struct Span {
    Event begin = nullptr;
    Event end = nullptr;
  };
  using Spans = std::array<Span, kStages>;

  struct Running {
    Spans spans;
    std::vector<Stage> stages;  // Those with something to do.
    bool light = false;         // It copies next to nothing, and does that in kKernel.
    absl::Status enqueued;
    Device::Done done;

    Event end() const { return spans[stages.back()].end; }
  };

  absl::Status Enqueue(const Job& job, Running& running);
  absl::Status EnqueueKernels(const AnyPlan& plan, AnyBuffers buffers);
  absl::StatusOr<StageSeconds> Await(const Running& job);
  void Report(const Running& job);
  void ReportEnds();

  const int device_;
  const Codecs codecs_;
  std::array<Stream, kStages> streams_ = {};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Running> running_;
  std::vector<Spans> spare_spans_;
  void* scratch_ = nullptr;  // Kernels take turns, so one is enough. It only grows.
  int64_t scratch_bytes_ = 0;
  bool stopping_ = false;
  std::thread reporter_;
};

// Makes `device` the calling thread's current GPU.
absl::Status Select(int device);

}  // namespace mxq::gpu
