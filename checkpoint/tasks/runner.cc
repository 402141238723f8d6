#include "mxq/checkpoint/tasks/runner.h"

#include <algorithm>
#include <array>
#include <cfenv>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "mxq/base/host.h"
#include "mxq/base/shortage.h"
#include "mxq/base/status.h"

namespace mxq::checkpoint {
namespace {

// Even on few cores, some steps should compute while others wait for a disk or a server.
constexpr int kLeastThreads = 4;
constexpr int kMostThreads = 16;

// A file system lets one thread at a time write to a file, and a step writes for half of its time.
constexpr int kThreadsPerFile = 2;

int ThreadCount() { return std::clamp(UsableCores(), kLeastThreads, kMostThreads); }

// No more than keep the threads busy, since an interruption loses the files in progress; and in
// rounds of equal size, so that the last file is not left to be written alone.
size_t FilesAtOnce(size_t files) {
  return files == 0 ? 0 : CeilDiv(files, CeilDiv(files, ThreadCount() / kThreadsPerFile));
}

absl::Status About(const Task& task, const absl::Status& status) {
  return task.is_file ? status : AboutTensor(status, task.FullName());
}

class ThreadWorker final : public Worker {
 public:
  ThreadWorker(Client& client, Progress& progress, const std::atomic<bool>& failed)
      : client_(client), progress_(progress), failed_(failed) {}

  // `step` stands for `bytes` of the progress.
  absl::StatusOr<Statistics> Run(const Step& step, int64_t bytes) {
    step_bytes_ = bytes;
    reached_ = 0;
    absl::StatusOr<Statistics> result = step(*this);
    progress_.done += step_bytes_ - reached_;
    return result;
  }

  Client& client() override { return client_; }

  std::span<std::byte> Borrow(Buffer buffer, int64_t bytes) override {
    std::vector<std::byte>& memory = buffers_[buffer];
    if (std::ssize(memory) < bytes) memory = std::vector<std::byte>(bytes);
    return std::span(memory).first(bytes);
  }

  absl::Status Reach(double share) override {
    const auto bytes = static_cast<int64_t>(share * static_cast<double>(step_bytes_));
    for (int64_t before = reached_; before < bytes;) {
      if (!reached_.compare_exchange_weak(before, bytes)) continue;
      progress_.done += bytes - before;
      break;
    }
    return failed_ ? absl::CancelledError("another tensor failed") : client_.CheckWanted();
  }

 private:
  Client& client_;
  Progress& progress_;
  const std::atomic<bool>& failed_;
  std::map<Buffer, std::vector<std::byte>> buffers_;
  int64_t step_bytes_ = 0;
  std::atomic<int64_t> reached_ = 0;
};

// A task that has been cut.
struct Underway {
  Task& task;
  const Steps steps;
  std::vector<Statistics> results = std::vector<Statistics>(steps.size());
  size_t started = 0;
  size_t ended = 0;

  // Steps are near enough equal for a progress bar.
  int64_t BytesOf(size_t step) const {
    const int64_t count = std::ssize(steps);
    return task.input_bytes / count + (std::cmp_less(step, task.input_bytes % count) ? 1 : 0);
  }

  absl::Status Finish() const {
    task.statistics = {};
    for (const Statistics& result : results) task.statistics += result;
    return task.finish ? task.finish(task) : absl::OkStatus();
  }
};

// A job that has been taken up.
struct Lane {
  const FileJob& job;
  bool open = false;
  bool drained = false;  // All of its steps have started.
  int threads = 0;
  size_t next_task = 0;
  std::shared_ptr<Underway> underway;  // The task of the next step.
};

class Runner {
 public:
  Runner(std::span<const FileJob> jobs, Client& client, Progress& progress)
      : waiting_(jobs),
        files_at_once_(FilesAtOnce(jobs.size())),
        client_(client),
        progress_(progress) {}

  absl::Status Run() {
    std::vector<std::jthread> threads(ThreadCount());
    for (std::jthread& thread : threads) thread = std::jthread([this] { Work(); });
    for (std::jthread& thread : threads) thread.join();
    return first_error_.ok() ? client_.CheckWanted() : first_error_;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void Work() {
    // A thread inherits its maker's mode, and PyTorch can set that to flush subnormals.
    std::fesetenv(FE_DFL_ENV);
    Lock lock(mutex_);
    const absl::Status status = ReportingShortage([&] { return TakeSteps(lock); });
    if (!status.ok()) Fail(status);
  }

  absl::Status TakeSteps(Lock& lock) {
    ThreadWorker worker(client_, progress_, failed_);
    while (!failed_ && (undrained_ > 0 || !waiting_.empty())) {
      const bool has_room = undrained_ < files_at_once_ && !waiting_.empty();
      Lane* const lane = has_room ? &TakeUpJob() : LeastBusyLane();
      if (lane == nullptr) {
        changed_.wait(lock);
        continue;
      }
      ++lane->threads;
      absl::Status status = lane->open ? RunStep(*lane, worker, lock) : Open(*lane, lock);
      status.Update(client_.CheckWanted());
      MXQ_RETURN_IF_ERROR(status);
      if (--lane->threads == 0 && lane->drained) MXQ_RETURN_IF_ERROR(Close(*lane, lock));
    }
    return absl::OkStatus();
  }

  Lane& TakeUpJob() {
    lanes_.push_back({waiting_.front()});
    waiting_ = waiting_.subspan(1);
    ++undrained_;
    return lanes_.back();
  }

  Lane* LeastBusyLane() {
    Lane* best = nullptr;
    for (Lane& lane : lanes_) {
      if (lane.open && !lane.drained && (best == nullptr || lane.threads < best->threads)) {
        best = &lane;
      }
    }
    return best;
  }

  absl::Status Open(Lane& lane, Lock& lock) {
    MXQ_RETURN_IF_ERROR(Unlocked(lock, lane.job.open));
    lane.open = true;
    changed_.notify_all();
    return FindNextStep(lane);
  }

  absl::Status RunStep(Lane& lane, ThreadWorker& worker, Lock& lock) {
    const std::shared_ptr<Underway> underway = lane.underway;
    const size_t step = underway->started++;
    MXQ_RETURN_IF_ERROR(FindNextStep(lane));
    const absl::StatusOr<Statistics> result =
        Unlocked(lock, [&] { return worker.Run(underway->steps[step], underway->BytesOf(step)); });
    MXQ_RETURN_IF_ERROR(About(underway->task, result.status()));
    underway->results[step] = *result;
    if (++underway->ended < underway->steps.size()) return absl::OkStatus();
    return About(underway->task, Unlocked(lock, [&] { return underway->Finish(); }));
  }

  // Cuts tasks until the lane has a step to offer, or is drained.
  absl::Status FindNextStep(Lane& lane) {
    while (!lane.underway || lane.underway->started == lane.underway->steps.size()) {
      if (lane.next_task == lane.job.tasks.size()) {
        lane.drained = true;
        --undrained_;
        changed_.notify_all();
        break;
      }
      Task& task = lane.job.tasks[lane.next_task++];
      absl::StatusOr<Steps> steps = task.cut ? task.cut(task) : Steps();
      MXQ_RETURN_IF_ERROR(About(task, steps.status()));
      if (steps->empty()) progress_.done += task.input_bytes;
      lane.underway = std::make_shared<Underway>(Underway{task, *std::move(steps)});
    }
    return absl::OkStatus();
  }

  absl::Status Close(const Lane& lane, Lock& lock) {
    const FileJob& job = lane.job;
    lanes_.remove_if([&](const Lane& other) { return &other.job == &job; });
    return Unlocked(lock, job.close);
  }

  // The failed lane keeps its count of threads, and so is never closed.
  void Fail(const absl::Status& status) {
    if (!failed_.exchange(true)) first_error_ = status;
    changed_.notify_all();
  }

  template <typename Function>
  static auto Unlocked(Lock& lock, const Function& function) -> decltype(function()) {
    lock.unlock();
    auto result = ReportingShortage(function);
    lock.lock();
    return result;
  }

  std::span<const FileJob> waiting_;
  const size_t files_at_once_;
  Client& client_;
  Progress& progress_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Lane> lanes_;
  size_t undrained_ = 0;
  std::atomic<bool> failed_ = false;
  absl::Status first_error_;
};

}  // namespace

absl::Status RunJobs(std::span<const FileJob> jobs, Client& client, Progress& progress) {
  for (const FileJob& job : jobs) {
    for (const Task& task : job.tasks) progress.total += task.input_bytes;
  }
  return Runner(jobs, client, progress).Run();
}

absl::Status RunTasks(std::span<Task> tasks, Client& client, Progress& progress) {
  return RunJobs(std::array{FileJob{tasks}}, client, progress);
}

FileJob WritingJob(FilePlan& plan, const Path& path) {
  std::vector<StoredTensor*> tensors;
  for (Task& task : plan.tasks) {
    for (StoredTensor& tensor : task.outputs) tensors.push_back(&tensor);
  }
  const auto file = std::make_shared<SharedFile>();
  const auto open = [=, &plan] {
    MXQ_ASSIGN_OR_RETURN(*file, plan.header ? RecreateSafetensors(path, tensors, *plan.header)
                                            : CreateSafetensors(path, tensors, plan.metadata));
    return absl::OkStatus();
  };
  const auto close = [=] {
    for (StoredTensor* tensor : tensors) tensor->file = nullptr;
    return std::exchange(*file, nullptr)->Sync();
  };
  return {plan.tasks, open, close};
}

}  // namespace mxq::checkpoint
