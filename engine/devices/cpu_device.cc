#include "mxq/engine/devices/cpu_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cfenv>
#include <chrono>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "mxq/kernels/cpu/matmul.h"
#include "mxq/kernels/cpu/tasks.h"
#include "mxq/base/host.h"
#include "mxq/base/status.h"
#include "mxq/base/worker_pool.h"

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

absl::Status CheckJob(const Job& job) {
  if (job.matmul != nullptr) return job.matmul->CheckBuffers(job.matmul_buffers);
  return job.plan != nullptr ? CheckBuffers(*job.plan, job.buffers) : absl::OkStatus();
}

// A job on its way through the pool.
class RunningJob {
 public:
  RunningJob(Job job, Device::Done done)
      : job_(std::move(job)),
        done_(std::move(done)),
        statistics_(job_.plan != nullptr ? TaskCount(*job_.plan) : 0),
        tasks_(job_.matmul != nullptr ? TaskCount(*job_.matmul) : std::ssize(statistics_)) {}

  int64_t tasks() const { return tasks_; }

  void Run(int64_t task) {
    if (task == 0) start_ = std::chrono::steady_clock::now();
    const DefaultRounding rounding;
    if (task >= tasks_ || job_.stop.stop_requested()) return;
    if (job_.matmul != nullptr) return RunTask(*job_.matmul, job_.matmul_buffers, task);
    statistics_[task] = RunTask(*job_.plan, job_.buffers, task);
  }

  void Finish() {
    if (job_.stop.stop_requested()) return done_(absl::CancelledError("the job was stopped"));
    if (job_.plan != nullptr) {
      const DefaultRounding rounding;
      FinishTasks(*job_.plan, job_.buffers);
    }
    if (job_.buffers.statistics != nullptr) {
      // In order, so that the sums do not depend on which thread ended first.
      for (const Statistics& statistics : statistics_) *job_.buffers.statistics += statistics;
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    CopyAll(job_.downloads);
    done_(StageSeconds{.kernel = elapsed.count()});
  }

 private:
  const Job job_;
  const Device::Done done_;
  std::vector<Statistics> statistics_;
  const int64_t tasks_;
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
    if (absl::Status status = CheckJob(job); !status.ok()) return done(std::move(status));
    CopyAll(job.uploads);
    const bool tiny = job.tiny();
    // A matmul can take minutes, which other calls and the self-test cannot wait.
    const auto turn = job.matmul != nullptr ? WorkerPool::Turn::kYield : WorkerPool::Turn::kKeep;
    const auto running = std::make_shared<RunningJob>(std::move(job), std::move(done));
    const int64_t tasks = std::max<int64_t>(running->tasks(), 1);
    if (tiny) {
      for (int64_t task = 0; task < tasks; ++task) running->Run(task);
      return running->Finish();
    }
    pool_.ParallelFor(
        tasks, [running](int64_t task) { running->Run(task); }, [running] { running->Finish(); },
        turn);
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
