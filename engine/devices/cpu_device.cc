#include "mxq/engine/devices/cpu_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cfenv>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/base/time.h"
#include "mxq/base/worker_pool.h"
#include "mxq/engine/devices/open_device.h"
#include "mxq/kernels/cpu/tasks.h"

namespace mxq::cpu {
namespace {

// A thread may have flush-to-zero set, or have inherited it, and that would change the bytes.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;
  ~DefaultRounding() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void CopyAll(const std::vector<Copy>& copies) {
  for (const Copy& copy : copies) {
    if (copy.bytes > 0) std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

absl::StatusOr<Tasks> TasksOfJob(const Job& job) {
  if (!job.plan) return Tasks();
  return job.plan->Visit(job.buffers, [](const auto& plan, auto buffers) -> absl::StatusOr<Tasks> {
    MXQ_RETURN_IF_ERROR(CheckBuffers(plan, buffers));
    return TasksOf(plan, buffers);
  });
}

// A job on its way through the pool.
class RunningJob {
 public:
  RunningJob(Job job, Tasks tasks, Device::Done done)
      : job_(std::move(job)),
        tasks_(std::move(tasks)),
        done_(std::move(done)),
        statistics_(job_.buffers.statistics != nullptr ? tasks_.count : 0) {
    if (job_.progress == nullptr || tasks_.count == 0) return;
    task_bytes_ = CeilDiv(job_.plan->input_bytes(), tasks_.count);
    job_.progress->total += task_bytes_ * tasks_.count;
  }

  void Run(int64_t task) {
    if (task == 0) start_ = std::chrono::steady_clock::now();
    const DefaultRounding rounding;
    if (task >= tasks_.count || job_.stop.stop_requested()) return;
    const Statistics statistics = tasks_.run(task);
    if (!statistics_.empty()) statistics_[task] = statistics;
    if (job_.progress != nullptr) job_.progress->done += task_bytes_;
  }

  void Finish() {
    if (job_.stop.stop_requested()) return done_(absl::CancelledError("the job was stopped"));
    {
      const DefaultRounding rounding;
      const Statistics last = tasks_.finish();
      if (job_.buffers.statistics != nullptr) *job_.buffers.statistics += last;
    }
    // In order, so that the sums do not depend on which thread ended first.
    for (const Statistics& statistics : statistics_) *job_.buffers.statistics += statistics;
    const double seconds = SecondsSince(start_);
    CopyAll(job_.downloads);
    done_(StageSeconds{.kernel = seconds});
  }

 private:
  const Job job_;
  const Tasks tasks_;
  const Device::Done done_;
  std::vector<Statistics> statistics_;
  int64_t task_bytes_ = 0;
  std::chrono::steady_clock::time_point start_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, std::string name)
      : name_(std::move(name)), threads_(threads), pool_(threads) {}

  DeviceInfo info() const override {
    return {.name = name_,
            .description = absl::StrFormat("%d threads, %s", threads_, SimdTargetName()),
            .memory_bytes = memory_bytes_};
  }

  bool uses_host_memory() const override { return true; }

  // Pages cost nothing until they are touched.
  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    const size_t size = std::max<int64_t>(bytes, 1);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      return absl::ErrnoToStatus(errno, absl::StrFormat("cannot allocate %d bytes", bytes));
    }
    madvise(memory, size, MADV_HUGEPAGE);
    return Memory(static_cast<std::byte*>(memory), [size](std::byte* at) { munmap(at, size); });
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override { return Allocate(bytes); }

  void Discard(std::span<std::byte> unused) override {
    const size_t page = sysconf(_SC_PAGESIZE);
    void* first = unused.data();
    size_t bytes = unused.size();
    if (std::align(page, page, first, bytes)) madvise(first, bytes / page * page, MADV_DONTNEED);
  }

  void Submit(Job job, Done done) override {
    CopyAll(job.uploads);
    absl::StatusOr<Tasks> tasks = TasksOfJob(job);
    if (!tasks.ok()) return done(tasks.status());
    const bool is_inline = job.tiny() || threads_ == 0;
    // Such a job can take minutes, which other calls and the self-test cannot wait.
    const bool yields = job.plan && job.plan->compute_bound();
    const int64_t count = std::max<int64_t>(tasks->count, 1);
    const int64_t first_pass = tasks->first_pass;
    const auto running =
        std::make_shared<RunningJob>(std::move(job), *std::move(tasks), std::move(done));
    if (is_inline) {
      for (int64_t task = 0; task < count; ++task) running->Run(task);
      return running->Finish();
    }
    const WorkerPool::Turn turn = yields ? WorkerPool::Turn::kYield : WorkerPool::Turn::kKeep;
    const auto run_the_rest = [=, this] {
      pool_.ParallelFor(
          count - first_pass, [=](int64_t task) { running->Run(first_pass + task); },
          [running] { running->Finish(); }, turn);
    };
    if (first_pass == 0) return run_the_rest();
    pool_.ParallelFor(
        first_pass, [running](int64_t task) { running->Run(task); }, run_the_rest, turn);
  }

 private:
  const std::string name_;
  const int threads_;
  const int64_t memory_bytes_ = UsableMemory();
  WorkerPool pool_;
};

}  // namespace

std::unique_ptr<Device> OpenDevice(int threads, std::string name) {
  return std::make_unique<CpuDevice>(threads > 0 ? threads : UsableCores(), std::move(name));
}

}  // namespace mxq::cpu

std::unique_ptr<mxq::Device> mxq::OpenInlineCpu() {
  return std::make_unique<cpu::CpuDevice>(0, "cpu");
}
