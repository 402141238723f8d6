#include "mxq/client/checkpoint/runner.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "mxq/kernels/plan/status.h"

namespace mxq::checkpoint {
namespace {

// Enough that reads, round trips and writes of different tensors overlap.
constexpr size_t kTasksAtOnce = 8;

absl::Status CopyValues(int64_t bytes, const Source& source, const Sink& sink) {
  return ForEachChunk(bytes, [&](int64_t offset, std::span<std::byte> chunk) {
    MXQ_RETURN_IF_ERROR(source(Part::kValues, offset, chunk));
    return sink(Part::kValues, offset, chunk);
  });
}

class Runner {
 public:
  Runner(Client& client, const TensorMap& output, Progress& progress)
      : client_(client), output_(output), progress_(progress) {}

  absl::Status RunAll(std::vector<Task>& tasks) {
    for (Task& task : tasks) queue_.push_back(&task);
    // Largest first, so that no thread is left with a long task when the others have finished.
    std::ranges::stable_sort(queue_, std::greater(), &Task::input_bytes);
    std::vector<std::jthread> threads(std::min(kTasksAtOnce, queue_.size()));
    for (std::jthread& thread : threads) thread = std::jthread([this] { Work(); });
    for (std::jthread& thread : threads) thread.join();
    return first_error_;
  }

 private:
  void Work() {
    for (size_t i = next_++; i < queue_.size() && !failed_; i = next_++) {
      const absl::Status status = Run(*queue_[i]);
      if (!status.ok() && !failed_.exchange(true)) {
        first_error_ = AboutTensor(status, queue_[i]->name);
      }
    }
  }

  absl::Status Run(Task& task) {
    const Source source = [&](Part part, int64_t offset, std::span<std::byte> into) {
      if (failed_) return absl::CancelledError("another tensor failed");
      progress_ += std::ssize(into);
      return task.inputs.at(part).Read(offset, into);
    };
    const Sink sink = [&](Part part, int64_t offset, std::span<const std::byte> bytes) {
      return output_.at(task.outputs.at(part).name).Write(offset, bytes);
    };
    if (!task.plan) return CopyValues(task.input_bytes(), source, sink);
    MXQ_ASSIGN_OR_RETURN(task.statistics, client_.Run(*task.plan, source, sink));
    if (task.require_finite && task.statistics.nonfinite_blocks() > 0) {
      return InvalidArgument("NaN or Inf in %d of its blocks", task.statistics.nonfinite_blocks());
    }
    return absl::OkStatus();
  }

  Client& client_;
  const TensorMap& output_;
  Progress& progress_;
  std::vector<Task*> queue_;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  absl::Status first_error_;  // Written by the one thread that sets `failed_`.
};

}  // namespace

absl::Status RunJob(FileJob& job, Client& client, const Path& path, Progress& progress) {
  std::vector<TensorHeader> headers;
  for (const Task& task : job.tasks) {
    for (const auto& [part, header] : task.outputs) headers.push_back(header);
  }
  MXQ_ASSIGN_OR_RETURN(const Safetensors output,
                       CreateSafetensors(path, std::move(headers), job.metadata));
  MXQ_RETURN_IF_ERROR(Runner(client, output.tensors, progress).RunAll(job.tasks));
  return output.file->Sync();
}

}  // namespace mxq::checkpoint
