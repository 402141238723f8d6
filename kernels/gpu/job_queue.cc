#include "mxq/kernels/gpu/job_queue.h"

#include <utility>

#include "mxq/kernels/gpu/launch.h"
#include "mxq/kernels/plan/status.h"

namespace mxq::gpu {
namespace {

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
  MXQ_GPU(EventElapsedTime)(&milliseconds, begin, end);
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
  for (const Spans& spans : spare_spans_) {
    for (const Span& span : spans) {
      if (span.begin != nullptr) MXQ_GPU(EventDestroy)(span.begin);
      if (span.end != nullptr) MXQ_GPU(EventDestroy)(span.end);
    }
  }
  for (Stream stream : streams_) {
    if (stream != nullptr) MXQ_GPU(StreamDestroy)(stream);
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
  const std::lock_guard lock(mutex_);
  Running running = {.done = std::move(done)};
  if (!spare_spans_.empty()) {
    running.spans = spare_spans_.back();
    spare_spans_.pop_back();
  }
  running.enqueued = Enqueue(job, running.spans);
  running_.push_back(std::move(running));
  changed_.notify_one();
}

absl::Status JobQueue::Enqueue(const Job& job, Spans& spans) {
  MXQ_RETURN_IF_ERROR(Select(device_));
  for (const Stage stage : {kUpload, kKernel, kDownload}) {
    Stream stream = streams_[stage];
    if (stage != kUpload) {
      MXQ_RETURN_IF_ERROR(ToStatus(MXQ_GPU(StreamWaitEvent)(stream, spans[stage - 1].end, 0),
                                   "cannot order GPU streams"));
    }
    MXQ_RETURN_IF_ERROR(Record(spans[stage].begin, stream));
    MXQ_RETURN_IF_ERROR(EnqueueStage(job, stage));
    MXQ_RETURN_IF_ERROR(Record(spans[stage].end, stream));
  }
  return absl::OkStatus();
}

absl::Status JobQueue::EnqueueStage(const Job& job, Stage stage) {
  Stream stream = streams_[stage];
  if (stage == kUpload) return EnqueueCopies(job.uploads, MXQ_GPU(MemcpyHostToDevice), stream);
  if (stage == kDownload) return EnqueueCopies(job.downloads, MXQ_GPU(MemcpyDeviceToHost), stream);
  return job.plan != nullptr ? Launch(*job.plan, job.buffers, stream) : absl::OkStatus();
}

absl::StatusOr<StageSeconds> JobQueue::Await(const Running& job) {
  if (!job.enqueued.ok()) {
    // What was enqueued before the failure still uses the job's memory.
    for (Stream stream : streams_) MXQ_GPU(StreamSynchronize)(stream);
    return job.enqueued;
  }
  const auto& [upload, kernel, download] = job.spans;
  MXQ_RETURN_IF_ERROR(ToStatus(MXQ_GPU(EventSynchronize)(download.end), "the GPU failed"));
  return StageSeconds{.copy_in = SecondsBetween(upload.begin, upload.end),
                      .kernel = SecondsBetween(kernel.begin, kernel.end),
                      .copy_out = SecondsBetween(download.begin, download.end)};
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

    absl::StatusOr<StageSeconds> result = Await(job);
    lock.lock();
    spare_spans_.push_back(job.spans);
    lock.unlock();
    job.done(std::move(result));
  }
}

}  // namespace mxq::gpu
