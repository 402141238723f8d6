// Running jobs on one GPU so that their copies and kernels overlap.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "mxq/kernels/device.h"
#include "mxq/kernels/gpu/runtime.h"

namespace mxq::gpu {

// Uploads, kernels and downloads each have a stream, as each has its own hardware, and events pass
// a job from one to the next. Jobs therefore end in order, and one thread waits for them. Unlike a
// host function in a stream, that thread also learns of a failure. Thread-safe.
class JobQueue {
 public:
  explicit JobQueue(int device) : device_(device) {}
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
    absl::Status enqueued;
    Device::Done done;
  };

  absl::Status Enqueue(const Job& job, Spans& spans);
  absl::Status EnqueueStage(const Job& job, Stage stage);
  absl::StatusOr<StageSeconds> Await(const Running& job);
  void ReportEnds();

  const int device_;
  std::array<Stream, kStages> streams_ = {};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Running> running_;
  std::vector<Spans> spare_spans_;
  bool stopping_ = false;
  std::thread reporter_;
};

// Makes `device` the calling thread's current GPU.
absl::Status Select(int device);

}  // namespace mxq::gpu
