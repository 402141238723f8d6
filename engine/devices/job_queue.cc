#include "mxq/engine/devices/job_queue.h"

#include <bit>
#include <chrono>
#include <tuple>
#include <utility>

#include "mxq/base/status.h"
#include "mxq/kernels/gpu/launch.h"

namespace mxq::gpu {
namespace {

// A thread that sleeps on an event wakes late by about as long as a whole small call takes. So a
// tiny job is watched by its submitter, and one on resident tensors by the reporter, for this long.
constexpr std::chrono::microseconds kSubmitterSpin{50};
constexpr std::chrono::microseconds kReporterSpin{1000};

// Whether `event` came, or failed, within `patience`.
bool SpinFor(Event event, std::chrono::microseconds patience) {
  const auto give_up = std::chrono::steady_clock::now() + patience;
  while (MXQ_GPU(EventQuery)(event) == MXQ_GPU(ErrorNotReady)) {
    if (std::chrono::steady_clock::now() > give_up) return false;
  }
  return true;
}

absl::Status EnqueueCopies(const std::vector<Copy>& copies, MXQ_GPU(MemcpyKind) kind,
                           Stream stream) {
  for (const Copy& copy : copies) {
    if (copy.bytes == 0) continue;
    MXQ_RETURN_IF_ERROR(ToStatus(MXQ_GPU(MemcpyAsync)(copy.to, copy.from, copy.bytes, kind, stream),
                                 "cannot copy to or from the GPU"));
  }
  return absl::OkStatus();
}

absl::Status Record(Event& event, Stream stream) {
  if (event == nullptr) {
    // Blocking, so that waiting for the GPU leaves the core to the transport.
    MXQ_RETURN_IF_ERROR(ToStatus(MXQ_GPU(EventCreateWithFlags)(&event, MXQ_GPU(EventBlockingSync)),
                                 "cannot create a GPU event"));
  }
  return ToStatus(MXQ_GPU(EventRecord)(event, stream), "cannot record a GPU event");
}

double SecondsBetween(Event begin, Event end) {
  float milliseconds = 0;
  std::ignore = MXQ_GPU(EventElapsedTime)(&milliseconds, begin, end);
  return milliseconds / 1e3;
}

}  // namespace

absl::Status Select(int device) {
  return ToStatus(MXQ_GPU(SetDevice)(device), "cannot select the GPU");
}

JobQueue::~JobQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (reporter_.joinable()) reporter_.join();
  if (scratch_ != nullptr) std::ignore = MXQ_GPU(Free)(scratch_);
  for (const Spans& spans : spare_spans_) {
    for (const Span& span : spans) {
      if (span.begin != nullptr) std::ignore = MXQ_GPU(EventDestroy)(span.begin);
      if (span.end != nullptr) std::ignore = MXQ_GPU(EventDestroy)(span.end);
    }
  }
  for (Stream stream : streams_) {
    if (stream != nullptr) std::ignore = MXQ_GPU(StreamDestroy)(stream);
  }
}

absl::Status JobQueue::Start() {
  MXQ_RETURN_IF_ERROR(Select(device_));
  for (Stream& stream : streams_) {
    MXQ_RETURN_IF_ERROR(
        ToStatus(MXQ_GPU(StreamCreateWithFlags)(&stream, MXQ_GPU(StreamNonBlocking)),
                 "cannot create a GPU stream"));
  }
  reporter_ = std::thread([this] { ReportEnds(); });
  return absl::OkStatus();
}

void JobQueue::Submit(const Job& job, Device::Done done) {
  Running running = {.light = job.copied_bytes() <= kTinyJobBytes, .done = std::move(done)};
  if (!running.light && !job.uploads.empty()) running.stages.push_back(kUpload);
  if (running.light || job.plan) running.stages.push_back(kKernel);
  if (!running.light && !job.downloads.empty()) running.stages.push_back(kDownload);

  std::unique_lock lock(mutex_);
  if (!spare_spans_.empty()) {
    running.spans = spare_spans_.back();
    spare_spans_.pop_back();
  }
  running.enqueued = Enqueue(job, running);
  if (running.enqueued.ok() && job.tiny() && running_.empty()) {
    lock.unlock();
    if (SpinFor(running.end(), kSubmitterSpin)) return Report(running);
    lock.lock();
  }
  running_.push_back(std::move(running));
  changed_.notify_one();
}

absl::Status JobQueue::Enqueue(const Job& job, Running& running) {
  MXQ_RETURN_IF_ERROR(Select(device_));
  Event before = nullptr;
  for (const Stage stage : running.stages) {
    Stream stream = streams_[stage];
    if (before != nullptr) {
      MXQ_RETURN_IF_ERROR(
          ToStatus(MXQ_GPU(StreamWaitEvent)(stream, before, 0), "cannot order GPU streams"));
    }
    MXQ_RETURN_IF_ERROR(Record(running.spans[stage].begin, stream));
    if (running.light || stage == kUpload) {
      MXQ_RETURN_IF_ERROR(EnqueueCopies(job.uploads, MXQ_GPU(MemcpyHostToDevice), stream));
    }
    if (stage == kKernel && job.plan) {
      MXQ_RETURN_IF_ERROR(EnqueueKernels(*job.plan, job.buffers));
    }
    if (running.light || stage == kDownload) {
      MXQ_RETURN_IF_ERROR(EnqueueCopies(job.downloads, MXQ_GPU(MemcpyDeviceToHost), stream));
    }
    MXQ_RETURN_IF_ERROR(Record(running.spans[stage].end, stream));
    before = running.spans[stage].end;
  }
  return absl::OkStatus();
}

absl::Status JobQueue::EnqueueKernels(const AnyPlan& plan, AnyBuffers buffers) {
  const int64_t wanted =
      plan.Visit(buffers, [](const auto& typed, const auto&) { return ScratchBytes(typed); });
  if (wanted > scratch_bytes_) {
    scratch_bytes_ = 0;
    std::ignore = MXQ_GPU(Free)(std::exchange(scratch_, nullptr));  // This waits for its users.
    const auto bytes = static_cast<int64_t>(std::bit_ceil<uint64_t>(wanted));
    MXQ_RETURN_IF_ERROR(
        ToStatus(MXQ_GPU(Malloc)(&scratch_, bytes), "cannot allocate a matmul's scratch memory"));
    scratch_bytes_ = bytes;
  }
  buffers.scratch = scratch_;
  return plan.Visit(buffers, [&](const auto& typed, const auto& bound) {
    return Launch(typed, bound, streams_[kKernel], codecs_);
  });
}

absl::StatusOr<StageSeconds> JobQueue::Await(const Running& job) {
  if (!job.enqueued.ok()) {
    // What was enqueued before the failure still uses the job's memory.
    for (Stream stream : streams_) std::ignore = MXQ_GPU(StreamSynchronize)(stream);
    return job.enqueued;
  }
  if (job.light) SpinFor(job.end(), kReporterSpin);
  MXQ_RETURN_IF_ERROR(ToStatus(MXQ_GPU(EventSynchronize)(job.end()), "the GPU failed"));
  std::array<double, kStages> seconds = {};
  for (const Stage stage : job.stages) {
    seconds[stage] = SecondsBetween(job.spans[stage].begin, job.spans[stage].end);
  }
  return StageSeconds{
      .copy_in = seconds[kUpload], .kernel = seconds[kKernel], .copy_out = seconds[kDownload]};
}

void JobQueue::Report(const Running& job) {
  absl::StatusOr<StageSeconds> result = Await(job);
  {
    const std::lock_guard lock(mutex_);
    spare_spans_.push_back(job.spans);
  }
  job.done(std::move(result));
}

void JobQueue::ReportEnds() {
  Select(device_).IgnoreError();  // Start has just done the same, and a failure shows in Await.
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !running_.empty(); });
    if (running_.empty()) return;
    const Running job = std::move(running_.front());
    running_.pop_front();
    lock.unlock();
    Report(job);
  }
}

}  // namespace mxq::gpu
